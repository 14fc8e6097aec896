// Memory that the CPU cannot touch.
#include "support/fixtures.h"

TEST(a_pool_needs_only_alloc_and_free) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider);
  FOR_EACH_KIND_OF_SIZE(size) {
    blocks_t blocks = allocate_many(pool, 200, size);
    check_apart(pool, blocks);
    free_all(pool, blocks);
  }
  CHECK_OK(pool_destroy(pool));
  CHECK_EQ(mock->allocations, 0);
}

TEST(steady_churn_leaves_the_provider_alone) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider);
  for (int round = 0; round < 1000; round++) free_all(pool, allocate_many(pool, 100, 256));
  CHECK_EQ(mock->calls[MOCK_ALLOC], 1);
}

TEST(calloc_uses_fill) {
  mock_t *mock = new_mock(.fill = true, .soil = true);
  pool_t *pool = new_pool(mock->provider, .chunk_size = 4 * MIB);
  FOR_EACH(size, 48, 3000, 100 * KIB, MIB) {
    for (int i = 0; i < 3; i++) {
      CHECK(is_filled(mock_view(mock, BLOCK(pool_calloc(pool, size, 1)), size), size, 0));
    }
  }
}

TEST(calloc_without_fill_is_not_supported) {
  pool_t *pool = new_pool(new_mock()->provider);
  FOR_EACH_KIND_OF_SIZE(size) {
    CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, size))));
    CHECK_NO_BLOCK(pool_calloc(pool, 1, size), POOL_ERROR_NOT_SUPPORTED);
    CHECK_CONTAINS(exception_get_what(), "fill");
  }
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_NOT_SUPPORTED);
  CHECK_EQ(stats_of(pool).live_blocks, 0);
}

TEST(a_failed_fill_is_reported_and_leaks_no_block) {
  mock_t *mock = new_mock(.fill = true);
  pool_t *pool = new_pool(mock->provider);
  mock_fail(mock, MOCK_FILL, POOL_ERROR_PROVIDER_SPECIFIC, ALWAYS);
  FOR_EACH_KIND_OF_SIZE(size) {
    CHECK_NO_BLOCK(pool_calloc(pool, 1, size), POOL_ERROR_PROVIDER_SPECIFIC);
    CHECK_CONTAINS(exception_get_what(), "failed to fill");
    CHECK_EQ(last_failure().native_code, MOCK_LOST);
    CHECK_EQ(stats_of(pool).live_blocks, 0);
  }
}

// A painted block with another after it, so that it must move to grow.
static void *hemmed_in(mock_t *mock, pool_t *pool, size_t size) {
  void *block = BLOCK(pool_malloc(pool, size));
  BLOCK(pool_malloc(pool, size));
  paint(mock_view(mock, block, size), size, 6);
  return block;
}

TEST(a_moving_realloc_uses_copy) {
  FOR_EACH(size, 48, 3000, 100 * KIB, MIB) {
    mock_t *mock = new_mock(.copy = true);
    pool_t *pool = new_pool(mock->provider);
    void *moved = BLOCK(pool_realloc(pool, hemmed_in(mock, pool, size), 3 * size));
    CHECK_EQ(mock->calls[MOCK_COPY], 1);
    CHECK(is_painted(mock_view(mock, moved, size), size, 6));
    CHECK_EQ(stats_of(pool).live_blocks, 2);
  }
}

TEST(a_move_that_cannot_copy_leaves_the_old_block) {
  FOR_EACH(has_copy, false, true)
    FOR_EACH(size, 48, 3000, 100 * KIB, MIB) {
      mock_t *mock = new_mock(.copy = has_copy);
      mock_fail(mock, MOCK_COPY, POOL_ERROR_PROVIDER_SPECIFIC, ALWAYS);
      pool_t *pool = new_pool(mock->provider);
      void *block = hemmed_in(mock, pool, size);
      CHECK_NO_BLOCK(pool_realloc(pool, block, 3 * size),
                     has_copy ? POOL_ERROR_PROVIDER_SPECIFIC : POOL_ERROR_NOT_SUPPORTED);
      CHECK_CONTAINS(exception_get_what(), "copy");
      CHECK(is_painted(mock_view(mock, block, size), size, 6));
      CHECK_EQ(stats_of(pool).live_blocks, 2);
      CHECK_OK(pool_free(pool, block));
    }
}

TEST(resizing_in_place_needs_no_copy) {
  pool_t *pool = new_pool(new_mock()->provider, .chunk_size = 8 * MIB);
  void *large = BLOCK(pool_malloc(pool, MIB));
  CHECK_EQ(pool_realloc(pool, large, 4 * MIB), large);
  FOR_EACH_KIND_OF_SIZE(size) {
    void *block = BLOCK(pool_malloc(pool, size));
    CHECK_EQ(pool_realloc(pool, block, usable_size(pool, block)), block);
    CHECK_EQ(pool_realloc(pool, block, 1), block);
  }
}
