// A pool's limit, and the size of its chunks.
#include "support/fixtures.h"

TEST(the_limit_is_never_passed_and_is_nearly_all_usable) {
  FOR_EACH(limit, 64 * KIB, MIB + 100, 70 * MIB) {
    FOR_EACH(size, 256, 4096, limit / 16) {
      note("limit %zu, size %zu", limit, size);
      mock_t *mock = new_mock();
      pool_t *pool = new_pool(mock->provider, .limit = limit);
      blocks_t blocks = exhaust(pool, size);
      CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_LIMIT_EXCEEDED);
      CHECK_LE(mock->peak_backed, limit);
      CHECK_GE(blocks.count * size, limit / 10 * 8);
      CHECK_OK(pool_free(pool, blocks.at[blocks.count / 2]));
      BLOCK(pool_malloc(pool, size));
    }
  }
}

TEST(one_block_may_take_the_whole_limit) {
  FOR_EACH(limit, PAGE, 64 * KIB, MIB, 100 * MIB) {
    pool_t *pool = new_pool(NULL, .limit = limit);
    CHECK_NO_BLOCK(pool_malloc(pool, limit + 1), POOL_ERROR_LIMIT_EXCEEDED);
    CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 16))));
    BLOCK(pool_malloc(pool, limit));
  }
}

TEST(the_limit_blames_no_provider) {
  CHECK_NO_BLOCK(pool_malloc(new_pool(NULL, .limit = 1), 8), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_EQ(provider_get_last_failed(), NULL);
  CHECK_EQ(last_failure().provider, NULL);
  CHECK_EQ(last_failure().native_code, 0);
}

TEST(the_limit_can_be_raised_and_removed) {
  pool_t *pool = new_pool(NULL, .limit = MIB);
  CHECK_NO_BLOCK(pool_malloc(pool, 2 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_OK(pool_set_limit(pool, 3 * MIB));
  BLOCK(pool_malloc(pool, 2 * MIB));
  CHECK_NO_BLOCK(pool_malloc(pool, 2 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_OK(pool_set_limit(pool, 0));
  BLOCK(pool_malloc(pool, 100 * MIB));
}

TEST(a_limit_below_what_is_held_only_stops_growth) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider, .chunk_size = 8 * MIB);
  void *first = BLOCK(pool_malloc(pool, MIB));
  CHECK_OK(pool_set_limit(pool, 1));
  CHECK_EQ(mock->backed, 8 * MIB);
  CHECK_EQ(usable_size(pool, first), MIB);
  check_sound(pool);
  CHECK_GE(exhaust(pool, MIB).count, 6);
  CHECK_EQ(exception_get_code(), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_EQ(mock->calls[MOCK_ALLOC], 1);
}

TEST(purged_memory_counts_again_when_it_is_used_again) {
  pool_t *pool = new_pool(NULL, .chunk_size = 16 * MIB);
  BLOCK(pool_malloc(pool, MIB));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_OK(pool_set_limit(pool, 4 * MIB));
  CHECK_EQ(exhaust(pool, MIB).count, 3);
  CHECK_EQ(stats_of(pool).reserved_bytes, 4 * MIB);
}

TEST(realloc_can_grow_a_block_to_half_the_limit) {
  pool_t *pool = new_pool(NULL, .limit = 16 * MIB);
  void *block = NULL;
  // A move needs both blocks at once, so half is all that can be promised.
  for (size_t size = 64; size <= 7 * MIB; size += size / 4) {
    block = BLOCK(pool_realloc(pool, block, size));
  }
  CHECK_LE(stats_of(pool).peak_reserved_bytes, 16 * MIB);
}

TEST(chunk_size_is_what_the_provider_is_asked_for) {
  FOR_EACH(chunk_size, 64 * KIB, MIB, 50 * MIB) {
    mock_t *mock = new_mock();
    pool_t *pool = new_pool(mock->provider, .chunk_size = chunk_size);
    for (size_t size = 16; size <= 32 * KIB; size *= 2) allocate_many(pool, 100, size);
    CHECK_EQ(mock->bytes[MOCK_ALLOC], mock->calls[MOCK_ALLOC] * chunk_size);
    BLOCK(pool_malloc(pool, 3 * chunk_size));
    CHECK_EQ(mock->last_size[MOCK_ALLOC], 3 * chunk_size);
  }
}

TEST(an_odd_chunk_size_is_rounded_to_the_granularity) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider, .chunk_size = 1);
  BLOCK(pool_malloc(pool, 8));
  CHECK_EQ(mock->backed, PAGE);
  check_sound(pool);
}
