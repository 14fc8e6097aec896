/* Whatever malloc is preloaded, for the rows that free every block themselves. */
#include <stdio.h>

#include "adapters/heap.h"

void allocator_start(void) {}

void allocator_print_version(void) { puts("preloaded"); }

heap_t heap_create(heap_lifetime_t lifetime) {
  (void)lifetime;
  return NULL;
}

void heap_destroy(heap_t heap) { (void)heap; }

heap_t heap_attach(heap_t shared) { return shared; }

void heap_detach(heap_t heap) { (void)heap; }
