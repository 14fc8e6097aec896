// pool_aligned_realloc and pool_aligned_calloc.
#include "support/fixtures.h"

#define FOR_EACH_ALIGNMENT(name) FOR_EACH(name, 64, 4 * KIB, 128 * KIB, 4 * MIB)

TEST(a_block_keeps_its_alignment_and_contents_as_it_grows_and_shrinks) {
  FOR_EACH(flags, 0, POOL_FLAG_DEBUG) {
    FOR_EACH_ALIGNMENT(alignment) {
      pool_t *pool = new_pool(NULL, .flags = flags);
      char *block = NULL;
      size_t painted = 0;
      FOR_EACH(size, 10, 100, 5000, 40 * KIB, 41 * KIB, MIB, 17 * MIB, 50 * MIB, 70 * KIB, 1) {
        block = BLOCK(pool_aligned_realloc(pool, block, size, alignment));
        CHECK_EQ((uintptr_t)block % alignment, 0);
        CHECK_GE(usable_size(pool, block), size);
        CHECK(is_painted(block, painted < size ? painted : size, 1));
        paint(block, painted = size < 64 * KIB ? size : 64 * KIB, 1);
        BLOCK(pool_malloc(pool, size / 4));
      }
      CHECK_OK(pool_reset(pool));
    }
  }
}

TEST(a_block_that_is_not_aligned_moves_even_to_shrink) {
  FOR_EACH_KIND_OF_SIZE(size) {
    pool_t *pool = new_pool(NULL);
    char *block;
    while ((uintptr_t)(block = BLOCK(pool_malloc(pool, size + 16))) % (8 * MIB) == 0) {}
    paint(block, size, 1);
    size_t live = stats_of(pool).live_blocks;
    block = BLOCK(pool_aligned_realloc(NULL, block, size / 2, 8 * MIB));
    CHECK_EQ((uintptr_t)block % (8 * MIB), 0);
    CHECK(is_painted(block, size / 2, 1));
    CHECK_EQ(stats_of(pool).live_blocks, live);
  }
}

TEST(a_failure_leaves_the_block) {
  pool_t *pool = new_pool(NULL, .limit = 4 * MIB);
  char *block = BLOCK(pool_aligned_malloc(pool, MIB, 64));
  paint(block, MIB, 1);
  CHECK_NO_BLOCK(pool_aligned_realloc(pool, block, 8 * MIB, 64), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_NO_BLOCK(pool_aligned_realloc(pool, block, MIB, 48), POOL_ERROR_INVALID_ALIGNMENT);
  CHECK(is_painted(block, MIB, 1));
  CHECK_OK(pool_free(pool, block));
}

TEST(zeros_are_aligned_and_are_zeros_in_used_memory) {
  FOR_EACH_ALIGNMENT(alignment) {
    pool_t *pool = new_pool(NULL);
    FOR_EACH(size, 48, 3000, 100 * KIB, 3 * MIB) {
      for (int round = 0; round < 4; round++) {
        char *block = BLOCK(pool_aligned_calloc(pool, size / 8, 8, alignment));
        CHECK_EQ((uintptr_t)block % alignment, 0);
        CHECK(is_filled(block, size, 0));
        CHECK_OK(pool_free(pool, memset(block, 1, size)));
      }
    }
  }
  CHECK_NO_BLOCK(pool_aligned_calloc(new_pool(NULL), 1, 1, 3), POOL_ERROR_INVALID_ALIGNMENT);
  CHECK(!pool_aligned_calloc(new_pool(NULL), SIZE_MAX, 2, 64));
}
