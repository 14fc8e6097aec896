/* Builds many blocks, then frees them in the same order. An operation is one block's life. */
#include "workloads/block.h"
#include "workloads/workloads.h"

enum { BLOCKS = 100000 };
static const size_range_t SIZES = {8, 256};

void run_batch(stopwatch_t *watch) {
  static block_t blocks[BLOCKS];
  heap_t heap = heap_create(HEAP_LONG_LIVED);
  random_t random = {1};

  stopwatch_start(watch);
  while (stopwatch_take_batch(watch, BLOCKS)) {
    for (int i = 0; i < BLOCKS; i++)
      blocks[i] = block_new_random(heap, SIZES, (uint32_t)random_next(&random));
    for (int i = 0; i < BLOCKS; i++) block_delete(heap, blocks[i]);
  }
  stopwatch_stop(watch);
  heap_destroy(heap);
}
