// Idle memory goes back without a background thread.
#include "support/residency.h"

// A pool looks at the clock only when it is used, and gives back what a whole second left spare.
#define USE_LIGHTLY_UNTIL(pool, size, condition)                      \
  for (int polls = 0; !(condition); polls++) {                        \
    if (polls == 3000) FAIL("a minute did not bring %s", #condition); \
    use_lightly(pool, size);                                          \
  }

static void use_lightly(pool_t *pool, size_t size) {
  for (int i = 0; i < 100; i++) CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, size))));
  usleep(20000);
}

static void touch_and_free(void *pool) {
  FOR_EACH(size, 512, 20 * KIB, MIB) {
    blocks_t blocks = allocate_many(pool, 24 * MIB / size, size);
    for (size_t i = 0; i < blocks.count; i++) memset(blocks.at[i], 1, size);
    free_all(pool, blocks);
  }
}

TEST(ordinary_memory_stops_being_resident_whichever_thread_cached_it) {
  pool_allow_background_thread(false);
  size_t threads = running_threads() + 1;
  pool_t *pool = new_pool(NULL);
  size_t before = resident_bytes();
  void *kept = BLOCK(pool_malloc(pool, 512));
  paint(kept, 512, 1);
  run_then_sleep(touch_and_free, pool);
  touch_and_free(pool);
  CHECK_EQ(running_threads(), threads);
  USE_LIGHTLY_UNTIL(pool, 64, resident_bytes() < before + 10 * MIB);
  CHECK_EQ(running_threads(), threads);
  CHECK(is_painted(kept, 512, 1));
}

TEST(chunks_of_a_device_go_back_under_traffic_of_large_blocks) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider, .chunk_size = 4 * MIB);
  free_all(pool, allocate_many(pool, 100000, 1024));
  USE_LIGHTLY_UNTIL(pool, MIB, mock->backed <= 8 * MIB);
}

TEST(idle_chunks_go_back_though_large_blocks_are_only_allocated) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider, .chunk_size = 4 * MIB);
  free_all(pool, allocate_many(pool, 400, MIB));
  for (int polls = 0; mock->backed > 200 * MIB; polls++) {
    CHECK_LE(polls, 300);
    BLOCK(pool_malloc(pool, 300 * KIB));
    usleep(100000);
  }
}

TEST(a_failure_to_take_idle_memory_back_is_heard_and_kept_for_trim) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider, .chunk_size = 4 * MIB);
  free_all(pool, allocate_many(pool, 40, MIB));
  mock_fail(mock, MOCK_FREE, POOL_ERROR_PROVIDER_SPECIFIC, 1);
  heard_t *heard = listen_for_failures();
  USE_LIGHTLY_UNTIL(pool, 64, heard->count > 0);
  CHECK_EQ(heard->last.native_code, MOCK_LOST);
  CHECK_EQ(exception_get_code(), POOL_SUCCESS);
  CHECK_FAILS(pool_trim(pool, 0), POOL_ERROR_PROVIDER_SPECIFIC);
}
