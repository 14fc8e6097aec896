// Threads that crowd a pool's streams, and so keep blocks to themselves. Nothing may show it.
#include <stdatomic.h>

#include "support/two_streams.h"

enum { SIZE = 256 << 10, LIVE = 4 };

static char *blocks[LIVE];

static void end_with_nothing_pending(void) {
  drain(first);
  drain(second);
  CHECK_OK(pool_synchronize(pool));
  CHECK_EQ(stats_of(pool).pending_bytes, 0);
  end();
}

static void free_on_first(void *block) { CHECK_OK(pool_free_async(pool, block, first->handle)); }

// Leaves `blocks` cut from one that the thread has kept for the first stream.
static void cut_blocks(void *unused) {
  (void)unused;
  crowd(pool, first->handle, LIVE * SIZE);
  for (int i = 0; i < LIVE; i++) blocks[i] = allocate_on(first, SIZE);
}

static void free_blocks_behind_work(void *work) {
  cut_blocks(NULL);
  for (int i = 0; i < LIVE; i++) {
    *(uint32_t *)work = stall(first);
    free_on_first(blocks[i]);
  }
}

static void check_withheld(const void *block, size_t size) {
  for (int i = 0; i < 12; i++) {
    CHECK(!overlap(allocate_on(second, SIZE), SIZE, block, size));
    CHECK(!overlap(BLOCK(pool_malloc(pool, SIZE)), SIZE, block, size));
  }
}

static bool go_on(void *user, void *block, size_t size) { return (void)user, block && size; }

TEST_ON(STREAM_KINDS, a_kept_block_stays_its_streams_whatever_is_asked_about_its_neighbours) {
  FOR_EACH(call, 0, 1, 2, 3, 4, 5) {
    start(0);
    cut_blocks(NULL);
    stall(first);
    free_on_first(blocks[1]);
    if (call == 0) CHECK_EQ(counters_of(pool).live_bytes, (LIVE - 1) * SIZE);
    if (call == 1) CHECK_GE(stats_of(pool).pending_bytes, SIZE);
    if (call == 2) CHECK_OK(pool_walk(pool, go_on, NULL));
    if (call == 3) CHECK_OK(pool_record_stream(pool, blocks[2], second->handle));
    if (call == 4) CHECK_FAILS(pool_free_async(pool, blocks[1], first->handle), POOL_ERROR_DOUBLE_FREE);
    if (call == 5) CHECK_OK(pool_free(pool, blocks[3]));
    CHECK_EQ(usable_size(pool, blocks[0]), SIZE);
    CHECK_EQ(allocate_on(first, SIZE), blocks[1]);
    free_on_first(blocks[1]);
    check_withheld(blocks[1], SIZE);
    end_with_nothing_pending();
  }
}

TEST_ON(STREAM_KINDS, whoever_needs_what_a_sleeping_thread_keeps_waits_for_its_last_work) {
  FOR_EACH(call, 0, 1, 2, 3) {
    start(2 * MIB);
    uint32_t work;
    sleeper_t *owner = run_then_sleep(free_blocks_behind_work, &work);
    release_stalls(first, work - 1);
    pthread_t releaser = release_soon(first);
    if (call == 0) CHECK_OK(pool_synchronize(pool));
    if (call == 1) CHECK_OK(pool_reset(pool));
    if (call == 2) allocate_on(second, 2 * MIB);
    if (call == 3) CHECK_OK(pool_destroy(pool));
    CHECK(is_released(first, work));
    CHECK_EQ(pthread_join(releaser, NULL), 0);
    finish(owner);
    if (call == 3) pool = new_pool(provider);
    end_with_nothing_pending();
  }
}

TEST_ON(STREAM_KINDS, the_same_stream_has_that_at_once_on_any_thread) {
  start(2 * MIB);
  uint32_t work;
  sleeper_t *owner = run_then_sleep(free_blocks_behind_work, &work);
  for (int i = 0; i < 6; i++) allocate_on(first, SIZE);
  finish(owner);
  end_with_nothing_pending();
}

TEST_ON(STREAM_KINDS, what_a_thread_keeps_merges_with_what_others_free_on_its_stream) {
  start(2 * MIB);
  char *other = allocate_on(first, MIB);
  crowd(pool, first->handle, MIB);
  stall(first);
  free_on_first(allocate_on(first, MIB));
  on_new_thread(free_on_first, other);
  allocate_on(first, 2 * MIB);
  end_with_nothing_pending();
}

TEST_ON(STREAM_KINDS, frees_by_two_threads_on_one_stream_each_wait_for_their_own_work) {
  FOR_EACH(kept_comes_last, 0, 1) {
    start(0);
    char *other = BLOCK(pool_malloc(pool, 2 * SIZE));
    cut_blocks(NULL);
    for (size_t turn = 0; turn < 2; turn++) {
      stall(first);
      if (turn == kept_comes_last) free_on_first(blocks[0]);
      if (turn != kept_comes_last) on_new_thread(free_on_first, other);
    }
    release_stalls(first, 1);
    check_withheld(kept_comes_last ? blocks[0] : other, SIZE);
    end_with_nothing_pending();
  }
}

static atomic_int arrivals, churning;

static void *churn_or_disturb(void *is_one_stream) {
  int number = arrivals++;
  unsigned seed = number;
  stream_t *stream = is_one_stream || number == 0 ? first : second;
  void *own[16] = {0};
  for (size_t step = 0; number < 2 && step < repeats(20000); step++) {
    void **block = &own[rand_r(&seed) % 16];
    CHECK_OK(pool_free_async(pool, *block, stream->handle));
    *block = allocate_on(stream, (size_t)256 << rand_r(&seed) % 12);
  }
  check_apart(pool, (blocks_t){own, number < 2 ? 16 : 0});
  for (int i = 0; i < 16; i++) CHECK_OK(pool_free_async(pool, own[i], stream->handle));
  if (number < 2) churning--;
  for (; number == 2 && churning; usleep(200)) CHECK_OK(pool_synchronize(pool));
  return NULL;
}

// A Level Zero list takes one thread's commands at a time, so its threads never share one.
TEST_ON(STREAM_KINDS, synchronizing_in_the_middle_of_frees_loses_no_block) {
  FOR_EACH(is_one_stream, 0, strncmp(kind_name(), "level", 5) != 0) {
    start(48 * MIB);
    arrivals = 0;
    churning = 2;
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
      CHECK_EQ(pthread_create(&threads[i], NULL, churn_or_disturb, (void *)is_one_stream), 0);
    for (int i = 0; i < 3; i++) CHECK_EQ(pthread_join(threads[i], NULL), 0);
    CHECK_EQ(counters_of(pool).live_bytes, 0);
    end_with_nothing_pending();
  }
}
