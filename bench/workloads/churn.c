/* An operation frees a random one of the live blocks and allocates another of a random size. */
#include <pthread.h>

#include "support/units.h"
#include "workloads/block.h"
#include "workloads/workloads.h"

/* Every row gets its own copy of the loop, with its shape folded in as constants. */
#define SPECIALISED __attribute__((always_inline)) static inline

enum { BATCH = 2000, MAX_POOLS = 8, THREADS = 2 };

typedef struct {
  uint32_t live;
  size_range_t sizes;
  uint32_t pools; /* block i lives in pool i % pools */
} shape_t;

static const shape_t SMALL = {.live = 4096, .sizes = {8, KIB}, .pools = 1};
static const shape_t SPREAD = {.live = 4096, .sizes = {8, KIB}, .pools = MAX_POOLS};
static const shape_t MEDIUM = {.live = 1024, .sizes = {KIB, 128 * KIB}, .pools = 1};
static const shape_t CROWDED = {.live = 2000000, .sizes = {8, 256}, .pools = 1};
static const shape_t LARGE = {.live = 16, .sizes = {256 * KIB, 32 * MIB}, .pools = 1};

static block_t *fill(shape_t shape, const heap_t *heaps, random_t *random) {
  block_t *blocks = calloc(shape.live, sizeof *blocks);
  REQUIRE(blocks);
  for (uint32_t i = 0; i < shape.live; i++)
    blocks[i] =
        block_new_random(heaps[i % shape.pools], shape.sizes, (uint32_t)random_next(random));
  return blocks;
}

SPECIALISED void churn(shape_t shape, const heap_t *heaps, block_t *blocks, random_t random,
                       stopwatch_t *watch) {
  while (stopwatch_take_batch(watch, BATCH)) {
    for (int step = 0; step < BATCH; step++) {
      uint64_t draws = random_next(&random);
      uint32_t i = uniform((uint32_t)(draws >> 32), 0, shape.live - 1);
      heap_t heap = heaps[i % shape.pools];
      block_delete(heap, blocks[i]);
      blocks[i] = block_new_random(heap, shape.sizes, (uint32_t)draws);
    }
  }
}

static void drain(shape_t shape, const heap_t *heaps, block_t *blocks) {
  for (uint32_t i = 0; i < shape.live; i++) block_delete(heaps[i % shape.pools], blocks[i]);
  free(blocks);
}

SPECIALISED void run_alone(shape_t shape, stopwatch_t *watch) {
  heap_t heaps[MAX_POOLS];
  for (uint32_t i = 0; i < shape.pools; i++) heaps[i] = heap_create(HEAP_LONG_LIVED);
  random_t random = {1};
  block_t *blocks = fill(shape, heaps, &random);

  stopwatch_start(watch);
  churn(shape, heaps, blocks, random, watch);
  stopwatch_stop(watch);

  drain(shape, heaps, blocks);
  for (uint32_t i = 0; i < shape.pools; i++) heap_destroy(heaps[i]);
}

void run_churn(stopwatch_t *watch) { run_alone(SMALL, watch); }
void run_churn_over_pools(stopwatch_t *watch) { run_alone(SPREAD, watch); }
void run_churn_medium(stopwatch_t *watch) { run_alone(MEDIUM, watch); }
void run_churn_crowded(stopwatch_t *watch) { run_alone(CROWDED, watch); }
void run_churn_large(stopwatch_t *watch) { run_alone(LARGE, watch); }

/* Threads that share one pool, each with blocks of its own. */
typedef struct {
  heap_t heap;
  stopwatch_t *watch;
  pthread_barrier_t barrier;
  _Atomic uint64_t next_seed;
} team_t;

/* One thread works the stopwatch while the others wait. */
static void all_together(team_t *team, void (*press)(stopwatch_t *)) {
  if (pthread_barrier_wait(&team->barrier) == PTHREAD_BARRIER_SERIAL_THREAD) press(team->watch);
  pthread_barrier_wait(&team->barrier);
}

static void *run_in_team(void *argument) {
  team_t *team = argument;
  heap_t heap = heap_attach(team->heap);
  random_t random = {++team->next_seed};
  block_t *blocks = fill(SMALL, &heap, &random);

  all_together(team, stopwatch_start);
  churn(SMALL, &heap, blocks, random, team->watch);
  all_together(team, stopwatch_stop);

  drain(SMALL, &heap, blocks);
  heap_detach(heap);
  return NULL;
}

void run_churn_on_threads(stopwatch_t *watch) {
  team_t team = {.heap = heap_create(HEAP_LONG_LIVED), .watch = watch};
  REQUIRE(pthread_barrier_init(&team.barrier, NULL, THREADS) == 0);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    REQUIRE(pthread_create(&threads[i], NULL, run_in_team, &team) == 0);
  for (int i = 0; i < THREADS; i++) REQUIRE(pthread_join(threads[i], NULL) == 0);
  heap_destroy(team.heap);
}
