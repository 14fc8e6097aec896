/* Memory in 2 MiB pages from the kernel's reserve. Fill that first: sysctl vm.nr_hugepages=8 */
#include <pool.h>
#include <string.h>

int main(void) {
  provider_os_options_t options = {.struct_size = sizeof options,
                                   .huge_pages = PROVIDER_HUGE_PAGES_HUGETLB,
                                   .huge_page_size = 2 << 20};
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_os(&options, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  void *table = pool_malloc(pool, 3 << 20);
  if (!table) return POOL_CHECK(exception_get_code());
  memset(table, 1, 3 << 20);

  /* Asking for more than the reserve has fails here, and not with a SIGBUS at first use. */
  if (pool_malloc(pool, (size_t)1 << 40)) return 1;
  puts(exception_get_what());
  if (exception_get_code() != POOL_ERROR_OUT_OF_MEMORY) return 1;

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
