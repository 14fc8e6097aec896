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

#ifdef USE_SHARED_MEMORY
#include <umf/ipc.h>

typedef struct {
  _Alignas(16) char bytes[256];
} ticket_t;

/* That of the pool that this process created last. */
extern umf_ipc_handler_handle_t ipc_handler;

static inline int heap_export(void *block, ticket_t *ticket) {
  umf_ipc_handle_t handle;
  size_t size;
  REQUIRE(umfGetIPCHandle(block, &handle, &size) == UMF_RESULT_SUCCESS);
  REQUIRE(size <= sizeof *ticket);
  memcpy(ticket, handle, size);
  REQUIRE(umfPutIPCHandle(handle) == UMF_RESULT_SUCCESS);
  return -1;
}

static inline void *heap_open(int fd, ticket_t *ticket) {
  (void)fd;
  void *block;
  REQUIRE(umfOpenIPCHandle(ipc_handler, (umf_ipc_handle_t)ticket, &block) == UMF_RESULT_SUCCESS);
  return block;
}

static inline void heap_close(void *block) {
  REQUIRE(umfCloseIPCHandle(block) == UMF_RESULT_SUCCESS);
}
#endif
