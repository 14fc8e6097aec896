/* Many threads, which are all alive and waiting while the process rests. */
#include <pthread.h>

#include "memory/jobs/blocks.h"
#include "memory/jobs/jobs.h"
#include "memory/jobs/outcome.h"
#include "memory/jobs/trim.h"

/* Too small for a huge page, where the system gives those unasked. */
enum { STACK_SIZE = 256 * KIB };

static pthread_barrier_t barrier, barrier_with_main;

static void wait_for_other_threads(void) { pthread_barrier_wait(&barrier); }

static void sleep_through_rest(void) {
  pthread_barrier_wait(&barrier_with_main); /* all have worked */
  pthread_barrier_wait(&barrier_with_main); /* measured */
}

static void run_team(unsigned count, void *(*work)(void *), void (*measure)(void)) {
  REQUIRE(pthread_barrier_init(&barrier, NULL, count) == 0);
  REQUIRE(pthread_barrier_init(&barrier_with_main, NULL, count + 1) == 0);
  pthread_attr_t attributes;
  REQUIRE(pthread_attr_init(&attributes) == 0);
  REQUIRE(pthread_attr_setstacksize(&attributes, STACK_SIZE) == 0);
  pthread_t threads[count];
  for (unsigned i = 0; i < count; i++)
    REQUIRE(pthread_create(&threads[i], &attributes, work, NULL) == 0);

  pthread_barrier_wait(&barrier_with_main); /* all have worked */
  measure();
  pthread_barrier_wait(&barrier_with_main); /* measured */
  for (unsigned i = 0; i < count; i++) REQUIRE(pthread_join(threads[i], NULL) == 0);
}

static void *hold_small_blocks(void *unused) {
  block_t *blocks = NULL;
  for (size_t size = 32; size <= 4 * KIB; size *= 2) add_block(&blocks, size);
  sleep_through_rest();
  free_all(blocks);
  return unused;
}

static void *use_every_size(void *unused) {
  block_t *blocks = NULL;
  for (size_t size = 16; size <= 256 * KIB; size += size / 8)
    for (int i = 0; i < 4; i++) add_block(&blocks, size);
  wait_for_other_threads(); /* or the peak would depend on the scheduler */
  free_all(blocks);
  sleep_through_rest();
  return unused;
}

static sizes_t herd_sizes;

static void *start_together(void *unused) {
  block_t *blocks = NULL;
  wait_for_other_threads();
  add_blocks(&blocks, herd_sizes, 512 * KIB);
  sleep_through_rest();
  free_all(blocks);
  return unused;
}

static void trim_then_rest(void) {
  trim();
  rest();
}

void run_threads(void) { run_team(1000, hold_small_blocks, rest); }
void run_sleepers(void) { run_team(64, use_every_size, trim_then_rest); }

static void run_herd_with(sizes_t sizes) {
  herd_sizes = sizes;
  run_team(300, start_together, rest);
}

void run_herd(void) { run_herd_with((sizes_t){512 * KIB, 512 * KIB}); }
void run_herd_small(void) { run_herd_with((sizes_t){16, 16 * KIB}); }
