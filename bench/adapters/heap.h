/* One face for every allocator's pools. The build picks an allocator by defining ADAPTER.
 *
 * That header defines heap_t, one thread's handle on a pool, and the timed calls. They are inline,
 * so a workload calls the allocator's shared library just as a user's program would:
 *
 *   void *heap_alloc(heap_t heap, size_t size);
 *   void *heap_realloc(heap_t heap, void *block, size_t size);   block is not NULL
 *   void heap_free(heap_t heap, void *block);                    block is not NULL
 *   size_t heap_usable_size(heap_t heap, void *block);
 */
#pragma once

#include <stddef.h>

#include ADAPTER

/* Set-up that all pools share, outside the timing. */
void allocator_start(void);
void allocator_print_version(void);

/* Lets an allocator skip a cache that would not repay its set-up. */
typedef enum { HEAP_LONG_LIVED, HEAP_SHORT_LIVED } heap_lifetime_t;

heap_t heap_create(heap_lifetime_t lifetime);
/* Frees the blocks that are still live. */
void heap_destroy(heap_t heap);

/* The calling thread's handle on a pool that another thread created. */
heap_t heap_attach(heap_t shared);
void heap_detach(heap_t heap);

/* A short-lived pool inside a long-lived parent, and how much of the parent it now holds. An
 * allocator that cannot nest has an ordinary pool stand in. */
#ifdef CAN_NEST
heap_t heap_create_nested(void);
size_t parent_lent_bytes(void);
#else
static inline heap_t heap_create_nested(void) { return heap_create(HEAP_SHORT_LIVED); }
static inline size_t parent_lent_bytes(void) { return 0; }
#endif

/* The host memory that a pool's own records take, or 0 if the allocator does not say. */
#ifdef COUNTS_BOOKKEEPING
size_t heap_bookkeeping_bytes(heap_t heap);
#else
static inline size_t heap_bookkeeping_bytes(heap_t heap) {
  (void)heap;
  return 0;
}
#endif

/* With USE_SHARED_MEMORY, other processes can open a pool's blocks, and the adapter also defines:
 *
 *   ticket_t                                           plain bytes that name a block
 *   int heap_export(void *block, ticket_t *ticket);    a descriptor to send with it, or -1
 *   void *heap_open(int fd, ticket_t *ticket);         after heap_create in this process
 *   void heap_close(void *block);
 */
