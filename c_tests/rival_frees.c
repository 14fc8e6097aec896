// Of two calls that would each end one block, one is refused.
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
