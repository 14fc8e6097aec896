/* A burst of blocks, of which all or most are freed. */
#include "memory/jobs/blocks.h"
#include "memory/jobs/jobs.h"
#include "memory/jobs/outcome.h"
#include "memory/jobs/trim.h"

static block_t *burst(uint32_t min_size, uint32_t max_size) {
  block_t *blocks = NULL;
  add_blocks(&blocks, (sizes_t){min_size, max_size}, 512 * MIB);
  return blocks;
}

void run_idle_large(void) {
  free_all(burst(MIB, MIB));
  rest();
}

void run_idle_small(void) {
  free_all_in_random_order(burst(16, 2 * KIB));
  rest();
}

static void make_one_small_call(void) {
  static block_t *held;
  if (held) {
    free_all(held);
    held = NULL;
  } else {
    add_block(&held, 100);
  }
}

void run_quiet(void) {
  free_all(burst(2000, 2000));
  rest_with_ticks(make_one_small_call, 20);
}

void run_trim(void) {
  block_t *survivors = NULL;
  free_most(burst(100 * 1000, 100 * 1000), 20, 20, &survivors);
  trim();
  rest();
  free_all(survivors);
}
