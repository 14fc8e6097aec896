// Callbacks that call the library, and that run on several threads at once.
#include "support/fixtures.h"

static pool_t *pool;
static void *anchor;

// Between them, these calls need every lock that the library has.
static void call_the_library(void *unused) {
  (void)unused;
  pool_t *other = new_pool(NULL);
  CHECK_OK(pool_free(NULL, BLOCK(pool_malloc(other, 100))));
  CHECK_OK(pool_destroy(other));
  CHECK_OK(provider_destroy(new_mock()->provider));
  if (!anchor) return;
  CHECK_GE(stats_of(pool).live_blocks, 1);
  CHECK_EQ(info_of(anchor).pool, pool);
  CHECK_FAILS(pool_free(pool, &other), POOL_ERROR_INVALID_POINTER);
}

static void call_from_two_threads(mock_t *mock, mock_operation_t operation) {
  (void)mock, (void)operation;
  call_the_library(NULL);
  on_new_thread(call_the_library, NULL);
}

TEST(every_callback_may_call_the_library) {
  mock_t *data = new_mock(.commit = true, .purge = true, .copy = true, .fill = true, .events = true,
                          .before = call_from_two_threads);
  mock_t *metadata = new_mock(.host = true, .before = call_from_two_threads);
  pool = new_pool(data->provider, .metadata_provider = metadata->provider);
  anchor = BLOCK(pool_malloc(pool, 8));
  free_all(pool, allocate_many(pool, 100000, 16));
  CHECK_GT(metadata->calls[MOCK_ALLOC], 1);
  CHECK_OK(pool_free(pool, BLOCK(pool_realloc(pool, BLOCK(pool_calloc(pool, 1, 64)), 40 * MIB))));
  CHECK_OK(pool_free_async(pool, BLOCK(pool_malloc(pool, 64)), mock_new_queue(data)));
  CHECK_OK(pool_trim(pool, 0));
  anchor = NULL;
  CHECK_OK(provider_destroy(data->provider));
  CHECK_OK(pool_destroy(pool));
  for (int operation = 0; operation < MOCK_OPERATIONS; operation++) {
    CHECK_GT(data->calls[operation], 0);
  }
}

static void use_the_same_pool(mock_t *mock, mock_operation_t operation) {
  (void)mock, (void)operation;
  static bool is_inside_callback;
  if (!anchor || is_inside_callback) return;
  is_inside_callback = true;
  FOR_EACH(size, 48, 3000, 300 * KIB) CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, size))));
  CHECK_OK(pool_trim(pool, 0));
  is_inside_callback = false;
}

TEST(a_callback_may_allocate_from_and_trim_the_pool_that_called_it) {
  FOR_EACH(commits, false, true) {
    mock_t *mock = new_mock(.commit = commits, .purge = true, .before = use_the_same_pool);
    pool = new_pool(mock->provider, .chunk_size = MIB);
    anchor = BLOCK(pool_malloc(pool, 8));
    FOR_EACH(size, 48, 3000, 300 * KIB) {
      blocks_t blocks = allocate_many(pool, 3 * MIB / size, size);
      check_apart(pool, blocks);
      for (size_t i = 0; i < blocks.count; i++) mock_view(mock, blocks.at[i], size);
      free_all(pool, blocks);
      CHECK_OK(pool_trim(pool, 0));
    }
    CHECK_EQ(stats_of(pool).live_blocks, 1);
    anchor = NULL;
    CHECK_OK(pool_destroy(pool));
    CHECK_EQ(mock->allocations, 0);
  }
}

static pthread_barrier_t both_inside;

static void meet(mock_t *mock, mock_operation_t operation) {
  (void)mock;
  if (operation == MOCK_ALLOC) pthread_barrier_wait(&both_inside);
}

static void *allocate_a_chunk(void *unused) {
  (void)unused;
  return BLOCK(pool_malloc(pool, 40 * MIB));
}

TEST(a_slow_provider_does_not_hold_up_other_threads) {
  pool = new_pool(new_mock(.before = meet)->provider);
  pthread_barrier_init(&both_inside, NULL, 2);
  on_two_threads(allocate_a_chunk, NULL);
  CHECK_EQ(stats_of(pool).live_blocks, 2);
}

static void *allocate_part_of_a_chunk(void *unused) {
  (void)unused;
  return BLOCK(pool_malloc(pool, MIB));
}

TEST(threads_that_grow_a_pool_together_fill_one_chunk_first) {
  mock_t *mock = new_mock(.before = meet);
  pool = new_pool(mock->provider, .chunk_size = 8 * MIB);
  pthread_barrier_init(&both_inside, NULL, 2);
  on_two_threads(allocate_part_of_a_chunk, NULL);
  CHECK_EQ(mock->allocations, 2);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(mock->allocations, 1);
}

static void *allocate_until_bookkeeping_grows(void *metadata) {
  size_t *calls = &((mock_t *)metadata)->calls[MOCK_ALLOC];
  while (__atomic_load_n(calls, __ATOMIC_RELAXED) == 1) BLOCK(pool_malloc(pool, 300 * KIB));
  return NULL;
}

TEST(threads_that_grow_the_bookkeeping_together_keep_one_segment_unless_streams_would_wait) {
  FOR_EACH(has_streams, false, true) {
    mock_t *metadata = new_mock(.host = true), *data = new_mock(.events = has_streams);
    pool = new_pool(data->provider, .metadata_provider = metadata->provider);
    metadata->config.before = meet;
    pthread_barrier_init(&both_inside, NULL, 2);
    on_two_threads(allocate_until_bookkeeping_grows, metadata);
    pthread_barrier_destroy(&both_inside);
    CHECK_EQ(metadata->calls[MOCK_ALLOC], 3);
    CHECK_EQ(metadata->calls[MOCK_FREE], has_streams ? 0 : 1);
  }
}
