/* Scarce memory while it lasts, then the OS's. A buffer stands in for a device's memory. */
#include <pool.h>

static char scarce[1 << 20];

static bool is_scarce(void *block) { return (uintptr_t)block - (uintptr_t)scarce < sizeof scarce; }

int main(void) {
  provider_t *links[2], *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_fixed(scarce, sizeof scarce, NULL, &links[0]))) return 1;
  if (POOL_CHECK(provider_create_os(NULL, &links[1]))) return 1;
  if (POOL_CHECK(provider_create_fallback(links, 2, NULL, &provider))) return 1;
  /* The chain keeps its links alive. */
  if (POOL_CHECK(provider_destroy(links[0])) || POOL_CHECK(provider_destroy(links[1]))) return 1;
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  void *first = pool_malloc(pool, 600 << 10);
  void *second = pool_malloc(pool, 600 << 10);
  if (!first || !second) return POOL_CHECK(exception_get_code());
  if (!is_scarce(first) || is_scarce(second)) return 1;
  puts("the first block is in the buffer, and the second is from the OS");

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
