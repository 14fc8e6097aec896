// Providers that back and release parts of an allocation.
#include "support/fixtures.h"

TEST(every_block_is_committed_and_only_that_is_counted) {
  FOR_EACH(granularity, 0, 64 * KIB, 2 * MIB) {
    mock_t *mock = new_mock(.commit = true, .purge = true, .granularity = granularity);
    pool_t *pool = new_pool(mock->provider, .chunk_size = 256 * MIB);
    BLOCK(pool_malloc(pool, 8));
    CHECK_LE(mock->backed, 2 * MIB);
    for (int round = 0; round < 3; round++) {
      FOR_EACH(size, 16, 3000, 100 * KIB, MIB + 1) {
        blocks_t blocks = allocate_many(pool, size < 100 * KIB ? 3000 : 30, size);
        for (size_t i = 0; i < blocks.count; i++) {
          mock_view(mock, blocks.at[i], usable_size(pool, blocks.at[i]));
        }
        CHECK_EQ(stats_of(pool).reserved_bytes, mock->backed);
        free_all(pool, blocks);
      }
      CHECK_OK(pool_trim(pool, 0));
      CHECK_EQ(stats_of(pool).reserved_bytes, mock->backed);
      CHECK_LE(mock->backed, 2 * MIB);
    }
  }
}

TEST(calloc_and_realloc_commit_before_they_write) {
  mock_t *mock = new_mock(.host = true, .commit = true, .purge = true, .soil = true);
  pool_t *pool = new_pool(mock->provider);
  void *block = NULL;
  for (size_t size = 10, old = 0; size < 6 * MIB; old = size, size *= 2) {
    block = BLOCK(pool_realloc(pool, block, size));
    CHECK(is_painted(block, old, 1));
    paint(block, size, 1);
    void *zeros = BLOCK(pool_calloc(pool, 1, size));
    CHECK(is_filled(zeros, size, 0));
    CHECK_OK(pool_free(pool, zeros));
    CHECK_OK(pool_trim(pool, 0));
  }
}

TEST(the_limit_counts_what_is_committed) {
  mock_t *mock = new_mock(.commit = true);
  pool_t *pool = new_pool(mock->provider, .limit = 4 * MIB, .chunk_size = GIB);
  CHECK_EQ(exhaust(pool, MIB).count, 4);
  CHECK_EQ(exception_get_code(), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_EQ(mock->bytes[MOCK_ALLOC], GIB);
  CHECK_EQ(mock->peak_backed, 4 * MIB);
}

TEST(a_failed_commit_fails_the_allocation_and_can_be_tried_again) {
  FOR_EACH(code, POOL_ERROR_OUT_OF_MEMORY, POOL_ERROR_PROVIDER_SPECIFIC)
    FOR_EACH_KIND_OF_SIZE(size) {
      mock_t *mock = new_mock(.commit = true);
      pool_t *pool = new_pool(mock->provider);
      mock_fail(mock, MOCK_COMMIT, code, ALWAYS);
      CHECK_NO_BLOCK(pool_malloc(pool, size), code);
      CHECK_CONTAINS(exception_get_what(), "failed to commit");
      CHECK_EQ(provider_get_last_failed(), mock->provider);
      CHECK_EQ(stats_of(pool).reserved_bytes, 0);
      mock_heal(mock);
      mock_view(mock, BLOCK(pool_malloc(pool, size)), size);
      CHECK_OK(pool_destroy(pool));
      CHECK_EQ(mock->allocations, 0);
    }
}

TEST(free_holes_are_purged_to_make_room_for_a_commit) {
  mock_t *mock = new_mock(.commit = true, .purge = true, .capacity = 16 * MIB);
  pool_t *pool = new_pool(mock->provider);
  blocks_t blocks = exhaust(pool, MIB);
  CHECK_EQ(blocks.count, 16);
  for (size_t i = 0; i < blocks.count; i += 2) CHECK_OK(pool_free(pool, blocks.at[i]));
  mock_view(mock, BLOCK(pool_malloc(pool, 8 * MIB)), 8 * MIB);
}

TEST(committed_holes_are_used_when_nothing_more_can_be_committed) {
  mock_t *mock = new_mock(.commit = true, .capacity = 4 * MIB);
  pool_t *pool = new_pool(mock->provider, .chunk_size = 5 * MIB);
  void *large = BLOCK(pool_malloc(pool, 3 * MIB));
  BLOCK(pool_malloc(pool, MIB));
  CHECK_OK(pool_free(pool, large));
  // The chunk's last mebibyte fits best, but only the larger hole is backed.
  BLOCK(pool_malloc(pool, MIB));
}

TEST(purge_spares_live_blocks_that_share_a_page_with_a_hole) {
  mock_t *mock = new_mock(.host = true, .purge = true, .soil = true);
  pool_t *pool = new_pool(mock->provider, .limit = 2 * MIB);
  blocks_t blocks = allocate_many(pool, 100, 3 * 4096 + 48);
  for (size_t i = 0; i < blocks.count; i++) paint(blocks.at[i], 3 * 4096 + 48, i);
  for (size_t i = 0; i < blocks.count; i += 2) CHECK_OK(pool_free(pool, blocks.at[i]));
  size_t before = stats_of(pool).reserved_bytes;
  CHECK_OK(pool_trim(pool, 0));
  CHECK_GT(mock->bytes[MOCK_PURGE], 0);
  CHECK_EQ(stats_of(pool).reserved_bytes, before - mock->bytes[MOCK_PURGE]);
  for (size_t i = 1; i < blocks.count; i += 2) CHECK(is_painted(blocks.at[i], 3 * 4096 + 48, i));
  size_t purges = mock->calls[MOCK_PURGE];
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(mock->calls[MOCK_PURGE], purges);
}

TEST(a_declined_purge_is_no_failure) {
  mock_t *mock = new_mock(.purge = true);
  mock_fail(mock, MOCK_PURGE, POOL_ERROR_NOT_SUPPORTED, ALWAYS);
  heard_t *heard = listen_for_failures();
  pool_t *pool = new_pool(mock->provider, .chunk_size = 4 * MIB);
  BLOCK(pool_malloc(pool, MIB));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_GT(mock->calls[MOCK_PURGE], 0);
  CHECK_EQ(stats_of(pool).reserved_bytes, 4 * MIB);
  BLOCK(pool_malloc(pool, 3 * MIB));
  CHECK_EQ(mock->calls[MOCK_ALLOC], 1);
  CHECK_EQ(heard->count, 0);
}
