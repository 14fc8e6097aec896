/* A pool in a buffer that the program already has. Its bookkeeping lives elsewhere. */
#include <pool.h>

int main(void) {
  static char buffer[1 << 20];
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_fixed(buffer, sizeof buffer, NULL, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  char *block = pool_malloc(pool, 600 << 10);
  if (!block) return POOL_CHECK(exception_get_code());
  if ((uintptr_t)block - (uintptr_t)buffer >= sizeof buffer) return 1;

  /* The buffer is all there is. */
  if (pool_malloc(pool, 600 << 10)) return 1;
  puts(exception_get_what());
  if (exception_get_code() != POOL_ERROR_OUT_OF_MEMORY) return 1;

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
