/* libpool with every default. */
#include "adapters/heap.h"

void allocator_start(void) {}

void allocator_print_version(void) { puts(pool_get_version()); }

heap_t heap_create(heap_lifetime_t lifetime) {
  (void)lifetime;
  pool_t *pool;
  REQUIRE(pool_create(NULL, NULL, &pool) == POOL_SUCCESS);
  return pool;
}

void heap_destroy(heap_t heap) { REQUIRE(pool_destroy(heap) == POOL_SUCCESS); }

heap_t heap_attach(heap_t shared) { return shared; }

void heap_detach(heap_t heap) { (void)heap; }
