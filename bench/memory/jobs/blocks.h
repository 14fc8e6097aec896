/* Blocks that are written when they are made and checked when they are freed. They are chained
 * through themselves, so that no table of them counts as resident. */
#pragma once

#include <stdint.h>

#include "support/random.h"

typedef struct block {
  struct block *next;
  size_t written; /* bytes, with this header */
  unsigned char contents[];
} block_t;

typedef struct {
  uint32_t min, max;
} sizes_t;

/* Fails the job if an allocation gave NULL. */
void *allocated(void *memory);
/* Fails the job unless every byte has this value. */
void check_bytes(const unsigned char *bytes, size_t count, unsigned char value);

void add_block(block_t **chain, size_t size);
void add_partly_written_block(block_t **chain, size_t size, size_t written);
void add_blocks(block_t **chain, sizes_t sizes, size_t total_bytes);

void free_all(block_t *chain);
void free_all_in_random_order(block_t *chain);
/* Moves one block in every `min_gap` to `max_gap` to the survivors, and frees the others. */
void free_most(block_t *chain, uint32_t min_gap, uint32_t max_gap, block_t **survivors);
