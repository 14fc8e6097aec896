// Saves the metrics of a pool for each argument. The Nth has N MiB live, and is refused once.
#include <pool.h>

int main(int count, char **names) {
  for (int i = 1; i < count; i++) {
    pool_t *pool;
    pool_options_t options = {.struct_size = sizeof options, .name = names[i], .limit = 64 << 20};
    if (POOL_CHECK(pool_create(NULL, &options, &pool))) return 1;
    if (!pool_malloc(pool, (size_t)i << 20) || pool_malloc(pool, 1 << 30)) return 1;
  }
  return POOL_CHECK(pool_save_report(NULL, POOL_REPORT_PROMETHEUS, "pools.prom"));
}
