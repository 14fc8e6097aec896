#pragma once

#include <mimalloc.h>

/* With USE_THEAP, each thread keeps its part of a heap and skips mimalloc's look-up of it. */
#ifdef USE_THEAP
typedef mi_theap_t *heap_t;
#define MI_CALL(verb) mi_theap_##verb
#else
typedef mi_heap_t *heap_t;
#define MI_CALL(verb) mi_heap_##verb
#endif

static inline void *heap_alloc(heap_t heap, size_t size) { return MI_CALL(malloc)(heap, size); }

static inline void *heap_realloc(heap_t heap, void *block, size_t size) {
  return MI_CALL(realloc)(heap, block, size);
}

static inline void heap_free(heap_t heap, void *block) {
  (void)heap;
  mi_free(block);
}

static inline size_t heap_usable_size(heap_t heap, void *block) {
  (void)heap;
  return mi_usable_size(block);
}
