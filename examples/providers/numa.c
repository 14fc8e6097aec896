/* Memory bound to NUMA node 1. */
#include <linux/mempolicy.h>
#include <pool.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
  const uint32_t node = 1;
  provider_os_options_t options = {.struct_size = sizeof options,
                                   .numa_policy = PROVIDER_NUMA_BIND,
                                   .numa_nodes = &node,
                                   .numa_node_count = 1};
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_os(&options, &provider))) return 1; /* if there is no such node */
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  void *table = pool_malloc(pool, 1 << 20);
  if (!table) return POOL_CHECK(exception_get_code());
  memset(table, 1, 1 << 20);

  int found;
  if (syscall(SYS_get_mempolicy, &found, NULL, 0UL, table, MPOL_F_NODE | MPOL_F_ADDR)) return 1;
  printf("the table is on node %d\n", found);
  if (found != (int)node) return 1;

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
