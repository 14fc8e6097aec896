#include "memory/jobs/blocks.h"

#include <string.h>
#include <sys/mman.h>

#include "memory/jobs/outcome.h"
#include "support/require.h"

void *allocated(void *memory) {
  if (!memory) fail("out of memory");
  return memory;
}

void check_bytes(const unsigned char *bytes, size_t count, unsigned char value) {
  if (count > 0 && (bytes[0] != value || memcmp(bytes, bytes + 1, count - 1) != 0))
    fail("wrong bytes");
}

/* It differs between neighbours, to show an overlap, and is never the zero of a purged page. */
static unsigned char filler_of(const block_t *block) { return 1 + (uintptr_t)block % 251; }

static void push(block_t **chain, block_t *block) {
  block->next = *chain;
  *chain = block;
}

void add_partly_written_block(block_t **chain, size_t size, size_t written) {
  REQUIRE(sizeof(block_t) <= written && written <= size);
  block_t *block = allocated(malloc(size));
  block->written = written;
  memset(block->contents, filler_of(block), written - sizeof *block);
  push(chain, block);
}

void add_block(block_t **chain, size_t size) { add_partly_written_block(chain, size, size); }

void add_blocks(block_t **chain, sizes_t sizes, size_t total_bytes) {
  random_t random = {1};
  for (size_t bytes = 0; bytes < total_bytes; bytes += (*chain)->written)
    add_block(chain, uniform((uint32_t)random_next(&random), sizes.min, sizes.max));
}

static void check_and_free(block_t *block) {
  if (block->written < sizeof *block) fail("wrong bytes");
  check_bytes(block->contents, block->written - sizeof *block, filler_of(block));
  free(block);
}

static block_t *pop(block_t **chain) {
  block_t *block = *chain;
  *chain = block->next;
  return block;
}

void free_all(block_t *chain) {
  while (chain) check_and_free(pop(&chain));
}

void free_all_in_random_order(block_t *chain) {
  uint32_t count = 0;
  for (block_t *block = chain; block; block = block->next) count++;
  /* Mapped, so that the allocator has no say in when the table goes. */
  size_t table_size = count * sizeof(block_t *);
  block_t **table =
      mmap(NULL, table_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(table != MAP_FAILED);
  for (uint32_t i = 0; i < count; i++) table[i] = pop(&chain);

  for (random_t random = {2}; count > 0;) {
    block_t **chosen = &table[uniform((uint32_t)random_next(&random), 0, count - 1)];
    check_and_free(*chosen);
    *chosen = table[--count];
  }
  REQUIRE(munmap(table, table_size) == 0);
}

void free_most(block_t *chain, uint32_t min_gap, uint32_t max_gap, block_t **survivors) {
  for (random_t random = {3}; chain;) {
    push(survivors, pop(&chain));
    uint32_t gap = uniform((uint32_t)random_next(&random), min_gap, max_gap);
    for (uint32_t i = 1; i < gap && chain; i++) check_and_free(pop(&chain));
  }
}
