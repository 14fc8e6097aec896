/* UMF's scalable pool, or with USE_DISJOINT its disjoint pool. */
#pragma once

#include <string.h>
#include <umf/memory_pool.h>

#include "support/require.h"

typedef umf_memory_pool_handle_t heap_t;

static inline void *heap_alloc(heap_t heap, size_t size) { return umfPoolMalloc(heap, size); }

static inline void heap_free(heap_t heap, void *block) {
  REQUIRE(umfPoolFree(heap, block) == UMF_RESULT_SUCCESS);
}

static inline size_t heap_usable_size(heap_t heap, void *block) {
  size_t size;
  REQUIRE(umfPoolMallocUsableSize(heap, block, &size) == UMF_RESULT_SUCCESS);
  return size;
}

static inline void *heap_realloc(heap_t heap, void *block, size_t size) {
#ifdef USE_DISJOINT
  /* The disjoint pool has no realloc, so do what its users must. */
  size_t usable = heap_usable_size(heap, block);
  if (size <= usable) return block;
  void *moved = heap_alloc(heap, size);
  if (!moved) return NULL;
  memcpy(moved, block, usable);
  heap_free(heap, block);
  return moved;
#else
  return umfPoolRealloc(heap, block, size);
#endif
}
