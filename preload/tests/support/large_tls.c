// A library whose TLS the loader gets from malloc, for each thread that uses it.
static __thread char storage[2 << 20];

char *thread_storage(void) { return storage; }
