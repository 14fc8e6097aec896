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

#define CAN_NEST
#define COUNTS_BOOKKEEPING

#ifdef USE_SHARED_MEMORY
typedef pool_handle_t ticket_t;

static inline int heap_export(void *block, ticket_t *ticket) {
  int fd;
  REQUIRE(pool_export_block(block, &fd, ticket) == POOL_SUCCESS);
  return fd;
}

static inline void *heap_open(int fd, ticket_t *ticket) {
  void *block;
  REQUIRE(pool_open_block(fd, ticket, sizeof *ticket, 0, &block, NULL) == POOL_SUCCESS);
  return block;
}

static inline void heap_close(void *block) { REQUIRE(pool_close_block(block) == POOL_SUCCESS); }
#endif
