// Prints the library's version and the name of an error, for the tests to compare.
#include <pool.h>

int main(void) {
  pool_t *pool;
  if (POOL_CHECK(pool_create(NULL, NULL, &pool))) return 1;
  void *block = pool_malloc(pool, 100);
  if (!block || POOL_CHECK(pool_free(pool, block))) return 1;
  pool_result_t again = pool_free(pool, block);
  printf("%s %s\n", pool_get_version(), pool_result_name(again));
  return POOL_CHECK(pool_destroy(pool));
}
