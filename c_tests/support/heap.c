// The program's own definitions take the place of glibc's, for libpool too.
#include "heap.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

static atomic_size_t calls, live_blocks;

size_t heap_calls(void) { return calls; }

size_t heap_live_blocks(void) { return live_blocks; }

static void *counted(void *block) {
  calls++;
  live_blocks += block != NULL;
  return block;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }

void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }

void *memalign(size_t alignment, size_t size) { return counted(__libc_memalign(alignment, size)); }

void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }

int posix_memalign(void **out, size_t alignment, size_t size) {
  void *block = memalign(alignment, size);
  if (block) *out = block;
  return block ? 0 : ENOMEM;
}

void *realloc(void *block, size_t size) {
  void *moved = counted(__libc_realloc(block, size));
  live_blocks -= block && (moved || size == 0);
  return moved;
}

void free(void *block) {
  live_blocks -= block != NULL;
  __libc_free(block);
}
