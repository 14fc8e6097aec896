/* libpool with every default, on OS memory or with USE_SHARED_MEMORY on a memfd. */
#include "adapters/heap.h"

static pool_t *parent;
static provider_t *lender;

void allocator_start(void) {}

void allocator_print_version(void) { puts(pool_get_version()); }

heap_t heap_create(heap_lifetime_t lifetime) {
  (void)lifetime;
  pool_t *pool;
#ifdef USE_SHARED_MEMORY
  provider_t *provider;
  REQUIRE(provider_create_shared_memory(NULL, NULL, &provider) == POOL_SUCCESS);
  REQUIRE(pool_create(provider, NULL, &pool) == POOL_SUCCESS);
  REQUIRE(provider_destroy(provider) == POOL_SUCCESS); /* it lasts as long as the pool */
#else
  REQUIRE(pool_create(NULL, NULL, &pool) == POOL_SUCCESS);
#endif
  return pool;
}

void heap_destroy(heap_t heap) { REQUIRE(pool_destroy(heap) == POOL_SUCCESS); }

heap_t heap_attach(heap_t shared) { return shared; }

void heap_detach(heap_t heap) { (void)heap; }

heap_t heap_create_nested(void) {
  if (!parent) {
    parent = heap_create(HEAP_LONG_LIVED);
    REQUIRE(provider_create_from_pool(parent, NULL, &lender) == POOL_SUCCESS);
  }
  pool_t *pool;
  REQUIRE(pool_create(lender, NULL, &pool) == POOL_SUCCESS);
  return pool;
}

static pool_stats_t stats_of(pool_t *pool) {
  pool_stats_t stats = {.struct_size = sizeof stats};
  REQUIRE(pool_get_stats(pool, &stats) == POOL_SUCCESS);
  return stats;
}

size_t parent_lent_bytes(void) { return stats_of(parent).live_bytes; }

size_t heap_bookkeeping_bytes(heap_t heap) { return stats_of(heap).bookkeeping_bytes; }
