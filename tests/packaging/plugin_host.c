// Runs a plugin on a thread that closes it and then ends, which calls libpool's thread destructor.
#undef NDEBUG
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>

static void *run_plugin(void *path) {
  void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  assert(plugin);
  int (*plugin_main)(void) = (int (*)(void))dlsym(plugin, "plugin_main");
  assert(plugin_main && plugin_main() == 0);
  assert(dlclose(plugin) == 0);
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t thread;
  assert(argc == 2 && pthread_create(&thread, NULL, run_plugin, argv[1]) == 0);
  return pthread_join(thread, NULL);
}
