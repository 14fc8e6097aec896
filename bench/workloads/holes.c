/* A huge, full heap gets a few holes, which are then filled. An operation is one hole. */
#include "workloads/churn.h"
#include "workloads/workloads.h"

static const shape_t HEAP = {.live = 1 << 22, .sizes = {64, 64}, .pools = 1};

/* One block in each run of this many, as they were first allocated, is freed in every round. */
void run_holes(stopwatch_t *watch, uint32_t spacing) {
  heap_t heap = heap_create(HEAP_LONG_LIVED);
  random_t random = {1};
  block_t *blocks = fill(HEAP, &heap, &random);
  uint32_t count = HEAP.live / spacing;
  uint32_t *holes = calloc(count, sizeof *holes);
  REQUIRE(holes);

  stopwatch_start(watch);
  while (stopwatch_take_batch(watch, count)) {
    for (uint32_t i = 0; i < count; i++) {
      holes[i] = i * spacing + uniform((uint32_t)random_next(&random), 0, spacing - 1);
      block_delete(heap, blocks[holes[i]]);
    }
    for (uint32_t i = 0; i < count; i++) blocks[holes[i]] = block_new(heap, HEAP.sizes.max, i);
  }
  stopwatch_stop(watch);

  free(holes);
  drain(HEAP, &heap, blocks);
  heap_destroy(heap);
}
