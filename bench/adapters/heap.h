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
