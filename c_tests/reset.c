// pool_reset frees every block and keeps the memory.
#include "support/fixtures.h"

TEST(frees_every_block) {
  FOR_EACH_KIND_OF_SIZE(size) {
    pool_t *pool = new_pool(new_mock()->provider);
    blocks_t blocks = allocate_many(pool, size < MIB ? 5000 : 10, size);
    CHECK_OK(pool_reset(pool));
    CHECK_EQ(stats_of(pool).live_blocks, 0);
    CHECK_EQ(stats_of(pool).live_bytes, 0);
    for (size_t i = 0; i < blocks.count; i += 7) {
      pool_result_t result = pool_free(pool, blocks.at[i]);
      CHECK(result == POOL_ERROR_DOUBLE_FREE || result == POOL_ERROR_INVALID_POINTER);
    }
    check_sound(pool);
  }
}

TEST(the_same_work_again_needs_nothing_from_the_provider) {
  FOR_EACH_KIND_OF_SIZE(size) {
    mock_t *mock = new_mock();
    pool_t *pool = new_pool(mock->provider);
    size_t count = size < 100 * KIB ? 20000 : 20;
    allocate_many(pool, count, size);
    size_t asked = mock->calls[MOCK_ALLOC];
    for (int round = 0; round < 3; round++) {
      CHECK_OK(pool_reset(pool));
      check_apart(pool, allocate_many(pool, count, size));
    }
    CHECK_EQ(mock->calls[MOCK_ALLOC], asked);
    CHECK_EQ(mock->calls[MOCK_FREE], 0);
  }
}

TEST(memory_that_was_reset_serves_other_sizes) {
  pool_t *pool = new_pool(new_fixed(map_memory(8 * MIB, PROT_NONE), 8 * MIB));
  exhaust(pool, 200);
  CHECK_OK(pool_reset(pool));
  BLOCK(pool_malloc(pool, 8 * MIB));
}

static void allocate_some(void *pool) { allocate_many(pool, 1000, 64); }

TEST(reaches_the_blocks_of_other_threads) {
  pool_t *pool = new_pool(NULL);
  run_then_sleep(allocate_some, pool);
  on_new_thread(allocate_some, pool);
  CHECK_EQ(stats_of(pool).live_blocks, 2000);
  CHECK_OK(pool_reset(pool));
  CHECK_EQ(stats_of(pool).live_blocks, 0);
  on_new_thread(allocate_some, pool);
  CHECK_EQ(stats_of(pool).live_blocks, 1000);
}

TEST(leaves_other_pools_alone) {
  pool_t *empty = new_pool(NULL), *other = new_pool(NULL);
  blocks_t blocks = allocate_many(other, 100, 64);
  CHECK_OK(pool_reset(empty));
  free_all(other, blocks);
}
