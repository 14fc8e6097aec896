#pragma once

#include <malloc.h>
#include <stdlib.h>

typedef void *heap_t; /* there is only one */

static inline void *heap_alloc(heap_t heap, size_t size) {
  (void)heap;
  return malloc(size);
}

static inline void *heap_realloc(heap_t heap, void *block, size_t size) {
  (void)heap;
  return realloc(block, size);
}

static inline void heap_free(heap_t heap, void *block) {
  (void)heap;
  free(block);
}

static inline size_t heap_usable_size(heap_t heap, void *block) {
  (void)heap;
  return malloc_usable_size(block);
}
