/* Churn in several shapes, alone and on threads. */
#include "workloads/churn.h"

#include "workloads/team.h"
#include "workloads/workloads.h"

static const shape_t SPREAD = {.live = 4096, .sizes = {8, KIB}, .pools = 8};
static const shape_t MEDIUM = {.live = 1024, .sizes = {KIB, 128 * KIB}, .pools = 1};
static const shape_t CROWDED = {.live = 2000000, .sizes = {8, 256}, .pools = 1};
static const shape_t LARGE = {.live = 16, .sizes = {256 * KIB, 32 * MIB}, .pools = 1};

SPECIALISED void run_alone(shape_t shape, stopwatch_t *watch) {
  heap_t heaps[shape.pools];
  for (uint32_t i = 0; i < shape.pools; i++) heaps[i] = heap_create(HEAP_LONG_LIVED);
  random_t random = {1};
  block_t *blocks = fill(shape, heaps, &random);

  stopwatch_start(watch);
  churn(shape, heaps, blocks, random, watch);
  stopwatch_stop(watch);

  for (uint32_t i = 0; i < shape.pools; i++)
    extras.bookkeeping += (double)heap_bookkeeping_bytes(heaps[i]) / shape.live;
  drain(shape, heaps, blocks);
  for (uint32_t i = 0; i < shape.pools; i++) heap_destroy(heaps[i]);
}

void run_churn(stopwatch_t *watch) { run_alone(SMALL, watch); }
void run_churn_over_pools(stopwatch_t *watch) { run_alone(SPREAD, watch); }
void run_churn_medium(stopwatch_t *watch) { run_alone(MEDIUM, watch); }
void run_churn_crowded(stopwatch_t *watch) { run_alone(CROWDED, watch); }
void run_churn_large(stopwatch_t *watch) { run_alone(LARGE, watch); }

void run_churn_among(stopwatch_t *watch, uint32_t blocks) {
  run_alone((shape_t){.live = blocks, .sizes = CROWDED.sizes, .pools = 1}, watch);
}

void run_churn_over(stopwatch_t *watch, uint32_t pools) {
  run_alone((shape_t){.live = pools * SMALL.live, .sizes = CROWDED.sizes, .pools = pools}, watch);
}

/* Each thread has blocks of its own. */
static void churn_in_team(team_t *team, heap_t heap, uint32_t number) {
  random_t random = {number + 1};
  block_t *blocks = fill(SMALL, &heap, &random);

  team_press(team, stopwatch_start);
  churn(SMALL, &heap, blocks, random, team->watch);
  team_press(team, stopwatch_stop);

  if (number == 0)
    extras.bookkeeping = (double)heap_bookkeeping_bytes(heap) / (team->size * SMALL.live);
  team_wait(team);
  drain(SMALL, &heap, blocks);
}

void run_churn_on_threads(stopwatch_t *watch, uint32_t threads) {
  team_run(watch, threads, churn_in_team);
}
