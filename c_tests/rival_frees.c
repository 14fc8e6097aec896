// Of two calls that would each end one block, one is refused.
#include <stdatomic.h>

#include "support/fixtures.h"

static pool_t *pool;
static void *block;
static pool_result_t rivals_result;

static void free_as_rival(void *unused) {
  (void)unused;
  rivals_result = pool_free(pool, block);
  CHECK_NO_BLOCK(pool_realloc(pool, block, 8 * MIB), POOL_ERROR_DOUBLE_FREE);
  CHECK_EQ(info_of(block).block, block);
}

static void free_during_copy(mock_t *mock, mock_operation_t operation) {
  (void)mock;
  if (operation == MOCK_COPY) on_new_thread(free_as_rival, NULL);
}

TEST(a_free_during_a_move_is_refused) {
  FOR_EACH(flags, 0, POOL_FLAG_DEBUG) {
    FOR_EACH(size, 48, 3000, 100 * KIB, MIB) {
      pool = new_pool(new_mock(.copy = true, .before = free_during_copy)->provider, .flags = flags);
      block = BLOCK(pool_malloc(pool, size));
      BLOCK(pool_malloc(pool, size));
      rivals_result = POOL_SUCCESS;
      BLOCK(pool_realloc(pool, block, 4 * size));
      CHECK_EQ(rivals_result, POOL_ERROR_DOUBLE_FREE);
      CHECK_EQ(stats_of(pool).live_blocks, 2);
    }
  }
}

TEST(a_block_whose_move_has_failed_can_be_freed) {
  FOR_EACH(size, 48, MIB) {
    mock_t *mock = new_mock(.copy = true);
    pool = new_pool(mock->provider);
    block = BLOCK(pool_malloc(pool, size));
    BLOCK(pool_malloc(pool, size));
    mock_fail(mock, MOCK_COPY, POOL_ERROR_PROVIDER_SPECIFIC, 1);
    CHECK(!pool_realloc(pool, block, 4 * size));
    CHECK_OK(pool_free(pool, block));
    CHECK_EQ(stats_of(pool).live_blocks, 1);
  }
}

enum { RACES = 300 };
static pthread_barrier_t gate;
static size_t size_at_stake;
static atomic_size_t wins, arrivals;
static bool (*try_to_end)(size_t side);

// Nothing is handed out again until both have tried, so the loser cannot end a newer block.
static void *race(void *unused) {
  size_t side = arrivals++ % 2;
  for (size_t round = 0; round < repeats(RACES); round++) {
    if (side == 0) block = BLOCK(pool_malloc(pool, size_at_stake));
    pthread_barrier_wait(&gate);
    wins += try_to_end(side);
    pthread_barrier_wait(&gate);
    CHECK_EQ(wins, round + 1);
  }
  return unused;
}

static void check_one_wins(bool (*end)(size_t side), size_t size) {
  try_to_end = end, size_at_stake = size, wins = 0;
  pthread_barrier_init(&gate, NULL, 2);
  on_two_threads(race, NULL);
  pthread_barrier_destroy(&gate);
}

static bool free_plainly(size_t side) {
  (void)side;
  return pool_free(pool, block) == POOL_SUCCESS;
}

static queue_t *streams[2];

static bool free_on_a_stream(size_t side) {
  return pool_free_async(pool, block, streams[side]) == POOL_SUCCESS;
}

static bool move_away(size_t side) {
  (void)side;
  return pool_realloc(pool, block, 4 * size_at_stake) != NULL;
}

TEST(one_of_two_simultaneous_frees_of_a_large_block_wins) {
  pool = new_pool(NULL);
  check_one_wins(free_plainly, MIB);
}

TEST(one_of_two_simultaneous_frees_on_streams_wins) {
  mock_t *mock = new_mock(.events = true);
  pool = new_pool(mock->provider);
  for (size_t side = 0; side < 2; side++) streams[side] = mock_new_queue(mock);
  FOR_EACH(size, 100, MIB) check_one_wins(free_on_a_stream, size);
}

TEST(one_of_two_simultaneous_moves_wins) {
  pool = new_pool(NULL);
  FOR_EACH(size, 100, 20 * KIB) check_one_wins(move_away, size);
}
