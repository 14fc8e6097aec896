#pragma once

#include <pool.h>

#include "support/require.h"

typedef pool_t *heap_t;

static inline void *heap_alloc(heap_t heap, size_t size) { return pool_malloc(heap, size); }

static inline void *heap_realloc(heap_t heap, void *block, size_t size) {
  return pool_realloc(heap, block, size);
}

/* A refused free would otherwise pass for a fast one. */
static inline void heap_free(heap_t heap, void *block) {
  REQUIRE(pool_free(heap, block) == POOL_SUCCESS);
}

static inline size_t heap_usable_size(heap_t heap, void *block) {
  size_t size;
  REQUIRE(pool_get_usable_size(heap, block, &size) == POOL_SUCCESS);
  return size;
}
