// Unwinds in two Rust runtimes: the neighbour's for a panic, and libpool's for a backtrace.
#include <pool.h>
#include <string.h>

uint32_t neighbour_catch_a_panic(void);

int main(void) {
  if (neighbour_catch_a_panic() != 1) return 1;
  pool_t *pool;
  if (POOL_CHECK(pool_create(NULL, NULL, &pool)) || pool_malloc(pool, SIZE_MAX)) return 2;
  if (!strstr(exception_get_what_with_backtrace(), "#0 main at ")) return 3;
  if (neighbour_catch_a_panic() != 2) return 4;
  return POOL_CHECK(pool_destroy(pool));
}
