#include <pool.h>
#include <stdio.h>

int main(void) {
  pool_options_t options = {.struct_size = sizeof options, .name = "frames", .limit = 64 << 20};
  pool_t *pool;
  if (POOL_CHECK(pool_create(NULL, &options, &pool))) return 1;

  void *frame = pool_malloc(pool, 48 << 20);
  if (!pool_malloc(pool, 48 << 20)) puts(exception_get_what());

  pool_free(pool, frame);
  if (pool_free(pool, frame) == POOL_ERROR_DOUBLE_FREE) puts(exception_get_what_with_backtrace());

  return POOL_CHECK(pool_destroy(pool));
}
