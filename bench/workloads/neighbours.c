/* One thread allocates, and then both free every other block at once. Each block has a cache line
 * of its own, but libpool's states for 64 of them share one. An operation is one block's life. */
#include <sched.h>

#include "workloads/block.h"
#include "workloads/team.h"
#include "workloads/workloads.h"

enum { BLOCKS = 4096, BLOCK_SIZE = 64, THREADS = 2, CACHE_LINE = 128 };

static block_t halves[THREADS][BLOCKS / THREADS];
static _Alignas(CACHE_LINE) _Atomic uint64_t dealt, cleared;
static atomic_bool is_over;

static void free_half(heap_t heap, const block_t *half) {
  for (int i = 0; i < BLOCKS / THREADS; i++) block_delete(heap, half[i]);
}

static void deal(heap_t heap, stopwatch_t *watch) {
  stopwatch_start(watch);
  while (stopwatch_take_batch(watch, BLOCKS)) {
    for (uint32_t i = 0; i < BLOCKS; i++)
      halves[i % THREADS][i / THREADS] = block_new(heap, BLOCK_SIZE, i);
    dealt++;
    free_half(heap, halves[0]);
    while (cleared != dealt) sched_yield();
  }
  stopwatch_stop(watch);
  is_over = true;
}

static void help(heap_t heap) {
  while (!is_over) {
    if (cleared == dealt) {
      sched_yield();
      continue;
    }
    free_half(heap, halves[1]);
    cleared++;
  }
}

static void play(team_t *team, heap_t heap, uint32_t number) {
  if (number == 0) deal(heap, team->watch);
  else help(heap);
}

void run_neighbours(stopwatch_t *watch) { team_run(watch, THREADS, play); }
