/* mimalloc's first-class heaps. */
#include "adapters/heap.h"
#include "support/require.h"

#ifdef USE_THEAP
static heap_t handle_on(mi_heap_t *heap) { return mi_heap_get_theap(heap); }
static mi_heap_t *heap_behind(heap_t handle) { return mi_theap_get_heap(handle); }
#else
static heap_t handle_on(mi_heap_t *heap) { return heap; }
static mi_heap_t *heap_behind(heap_t handle) { return handle; }
#endif

/* Set as defaults, so that MIMALLOC_PURGE_DELAY and MIMALLOC_PAGE_FULL_RETAIN can override them. */
void allocator_start(void) {
#ifndef USE_DEFAULTS
  mi_option_set_default(mi_option_purge_delay, -1);      /* never purge: for the "large" row */
  mi_option_set_default(mi_option_page_full_retain, -1); /* never abandon: for the "medium" row */
#endif
}

void allocator_print_version(void) {
  int version = mi_version();
  printf("%d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
}

heap_t heap_create(heap_lifetime_t lifetime) {
  (void)lifetime;
  mi_heap_t *heap = mi_heap_new();
  REQUIRE(heap);
  return handle_on(heap);
}

void heap_destroy(heap_t heap) { mi_heap_destroy(heap_behind(heap)); }

heap_t heap_attach(heap_t shared) { return handle_on(heap_behind(shared)); }

void heap_detach(heap_t heap) { (void)heap; }
