#pragma once

#define JEMALLOC_NO_DEMANGLE
#include <jemalloc/jemalloc.h>

typedef struct {
  int flags; /* the arena and the cache together, as the calls take them */
  unsigned arena;
  int cache; /* or NO_CACHE */
} heap_t;

static inline void *heap_alloc(heap_t heap, size_t size) { return je_mallocx(size, heap.flags); }

static inline void *heap_realloc(heap_t heap, void *block, size_t size) {
  return je_rallocx(block, size, heap.flags);
}

static inline void heap_free(heap_t heap, void *block) { je_dallocx(block, heap.flags); }

static inline size_t heap_usable_size(heap_t heap, void *block) {
  (void)heap;
  return je_sallocx(block, 0);
}
