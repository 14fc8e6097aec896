// Past 32 keys, pthread_setspecific calls calloc. If that is a thread's first call and sets a key of
// the same group, the outer call overwrites the inner one's block.
#include <malloc.h>
#include <pthread.h>

#include "require.h"

static pthread_key_t key;

static void *set_key(void *unused) {
  REQUIRE(!pthread_setspecific(key, &key) && pthread_getspecific(key) == &key);
  return unused;
}

static size_t live_after_threads(int count) {
  for (pthread_t thread; count > 0; count--) {
    REQUIRE(!pthread_create(&thread, NULL, set_key, NULL) && !pthread_join(thread, NULL));
  }
  return mallinfo2().uordblks;
}

int main(void) {
  for (int i = 0; i < 40; i++) REQUIRE(!pthread_key_create(&key, NULL));
  size_t before = live_after_threads(5);
  REQUIRE(live_after_threads(100) == before);
}
