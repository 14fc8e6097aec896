/* An operation grows one buffer by half at a time with realloc, and writes to each new page.
 * There is no warm-up, since a program mostly does this once. */
#include "support/units.h"
#include "workloads/block.h"
#include "workloads/workloads.h"

enum { FIRST_SIZE = MIB, FINAL_SIZE = 512 * MIB, PAGE = 4 * KIB };

static void grow_one(heap_t heap) {
  block_t block = block_new(heap, FIRST_SIZE, 1);
  while (block.size < FINAL_SIZE) {
    uint32_t old = block.size, wish = old + old / 2;
    block_grow(heap, &block, wish < FINAL_SIZE ? wish : FINAL_SIZE);
    for (uint32_t at = old; at < block.size - 1; at += PAGE) ((volatile char *)block.memory)[at] = 1;
  }
  block_delete(heap, block);
}

void run_giant(stopwatch_t *watch) {
  heap_t heap = heap_create(HEAP_LONG_LIVED);
  stopwatch_start(watch);
  for (; watch->done < watch->planned; watch->done++) grow_one(heap);
  stopwatch_stop(watch);
  heap_destroy(heap);
}
