// malloc, calloc and aligned_malloc on ordinary memory.
#include "support/fixtures.h"

TEST(blocks_are_aligned_apart_and_keep_their_contents) {
  pool_t *pool = new_pool(NULL);
  blocks_t blocks = {calloc(1000, sizeof(void *)), 0};
  for (size_t size = 1; size < 4 * MIB; size += 1 + size / 12) {
    void *block = BLOCK(pool_malloc(pool, size));
    CHECK_EQ((uintptr_t)block % 16, 0);
    CHECK_GE(usable_size(pool, block), size);
    memset(block, blocks.count, usable_size(pool, block));
    blocks.at[blocks.count++] = block;
  }
  for (size_t i = 0; i < blocks.count; i++) {
    CHECK(is_filled(blocks.at[i], usable_size(pool, blocks.at[i]), i));
  }
  check_apart(pool, blocks);
  free_all(pool, blocks);
  CHECK_OK(pool_destroy(pool));
}

TEST(size_zero_gives_a_block_of_its_own) {
  pool_t *pool = new_pool(NULL);
  blocks_t blocks = {calloc(5, sizeof(void *)), 5};
  blocks.at[0] = BLOCK(pool_malloc(pool, 0));
  blocks.at[1] = BLOCK(pool_calloc(pool, 0, SIZE_MAX));
  blocks.at[2] = BLOCK(pool_calloc(pool, SIZE_MAX, 0));
  blocks.at[3] = BLOCK(pool_aligned_malloc(pool, 0, MIB));
  blocks.at[4] = BLOCK(pool_realloc(pool, NULL, 0));
  CHECK_EQ(stats_of(pool).live_blocks, 5);
  check_apart(pool, blocks);
  free_all(pool, blocks);
}

TEST(freed_blocks_are_used_again) {
  FOR_EACH_KIND_OF_SIZE(size) {
    pool_t *pool = new_pool(NULL);
    for (int i = 0; i < 2000; i++) CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, size))));
    CHECK_LE(stats_of(pool).peak_reserved_bytes, size + 2 * MIB);
  }
}

TEST(calloc_clears_memory_that_was_used) {
  pool_t *pool = new_pool(NULL);
  FOR_EACH(size, 1, 48, 3000, 100 * KIB, MIB) {
    for (int round = 0; round < 3; round++) {
      blocks_t blocks = {calloc(20, sizeof(void *)), 20};
      for (size_t i = 0; i < blocks.count; i++) {
        blocks.at[i] = BLOCK(pool_calloc(pool, size, 1));
        CHECK(is_filled(blocks.at[i], size, 0));
        memset(blocks.at[i], 0xff, usable_size(pool, blocks.at[i]));
      }
      free_all(pool, blocks);
    }
  }
}

TEST(calloc_clears_what_realloc_reset_or_a_destroyed_pool_left) {
  pool_t *pool = new_pool(NULL);
  void *grown = BLOCK(pool_realloc(pool, BLOCK(pool_malloc(pool, 300 * KIB)), MIB));
  CHECK_OK(pool_free(pool, memset(grown, 0xff, MIB)));
  for (int round = 0; round < 4; round++) {
    void *block = BLOCK(pool_calloc(pool, 3, MIB / 2));
    CHECK(is_filled(block, 3 * MIB / 2, 0));
    memset(block, 0xff, 3 * MIB / 2);
    CHECK_OK(round % 2 ? pool_destroy(pool) : pool_reset(pool));
    if (round % 2) pool = new_pool(NULL);
  }
}

TEST(calloc_does_not_touch_fresh_pages) {
  size_t before = resident_bytes();
  char *block = BLOCK(pool_calloc(new_pool(NULL), 256, MIB));
  CHECK_LT(resident_bytes(), before + 16 * MIB);
  CHECK_EQ(block[256 * MIB - 1], 0);
}

/* Two pages of bookkeeping, the block's own, and a share of the page map. */
TEST(a_pool_of_one_block_keeps_under_four_pages_resident) {
  need_real_kernel("resident memory");
  enum { POOLS = 1000 };
  size_t before = resident_bytes();
  for (int i = 0; i < POOLS; i++) memset(BLOCK(pool_malloc(new_pool(NULL), 64)), 1, 64);
  CHECK_LT(resident_bytes() - before, POOLS * 16 * KIB);
}

TEST(every_alignment_to_a_gibibyte_works) {
  pool_t *pool = new_pool(NULL);
  for (size_t alignment = 1; alignment <= GIB; alignment *= 2) {
    FOR_EACH(size, 1, 100, 5000, 300 * KIB + 1) {
      note("size %zu, alignment %zu", size, alignment);
      blocks_t blocks = {calloc(3, sizeof(void *)), 3};
      for (size_t i = 0; i < blocks.count; i++) {
        char *block = blocks.at[i] = BLOCK(pool_aligned_malloc(pool, size, alignment));
        CHECK_EQ((uintptr_t)block % (alignment < 16 ? 16 : alignment), 0);
        CHECK_GE(usable_size(pool, block), size);
        block[0] = block[size - 1] = 1;
      }
      check_apart(pool, blocks);
      free_all(pool, blocks);
    }
  }
}

TEST(a_large_alignment_does_not_count_against_the_limit) {
  pool_t *pool = new_pool(NULL, .limit = MIB);
  CHECK_EQ((uintptr_t)BLOCK(pool_aligned_malloc(pool, 100, GIB)) % GIB, 0);
}

TEST(a_block_may_be_larger_than_four_gibibytes) {
  pool_t *pool = new_pool(new_mock()->provider);
  char *block = BLOCK(pool_malloc(pool, 5 * GIB));
  CHECK_GE(usable_size(pool, block), 5 * GIB);
  CHECK_EQ(info_of(block + 5 * GIB - 1).block, block);
  CHECK_OK(pool_free(pool, block));
}

TEST(a_thousand_pools_keep_their_blocks_apart) {
  pool_t *pools[1000];
  void *blocks[COUNT(pools)];
  for (size_t i = 0; i < COUNT(pools); i++) {
    pools[i] = new_pool(NULL);
    paint(blocks[i] = BLOCK(pool_malloc(pools[i], 64)), 64, i);
  }
  for (size_t i = 0; i < COUNT(pools); i++) {
    CHECK(is_painted(blocks[i], 64, i));
    CHECK_EQ(info_of(blocks[i]).pool, pools[i]);
    CHECK_OK(pool_free(pools[i], blocks[i]));
    CHECK_OK(pool_destroy(pools[i]));
  }
}

TEST(a_failed_allocation_sets_errno) {
  pool_t *limited = new_pool(NULL, .limit = MIB);
  mock_t *lost = new_mock();
  mock_fail(lost, MOCK_ALLOC, POOL_ERROR_PROVIDER_SPECIFIC, ALWAYS);
  pool_t *device = new_pool(lost->provider);
  void *block = BLOCK(pool_malloc(limited, 8));
#define CHECK_ERRNO(call, wanted) CHECK((errno = 0, !(call) && errno == (wanted)))
  CHECK_ERRNO(pool_malloc(limited, 2 * MIB), ENOMEM);
  CHECK_ERRNO(pool_malloc(limited, SIZE_MAX), ENOMEM);
  CHECK_ERRNO(pool_calloc(limited, SIZE_MAX, 2), ENOMEM);
  CHECK_ERRNO(pool_realloc(limited, block, 2 * MIB), ENOMEM);
  CHECK_ERRNO(pool_malloc(device, 8), ENOMEM);
  CHECK_ERRNO(pool_calloc(device, 1, 8), ENOTSUP);
  CHECK_ERRNO(pool_aligned_malloc(limited, 8, 3), EINVAL);
  CHECK_ERRNO(pool_realloc(limited, &block, 8), EINVAL);
  CHECK_ERRNO(pool_malloc(NULL, 8), EINVAL);
}

static void spoil_errno(mock_t *mock, mock_operation_t operation) {
  (void)mock, (void)operation;
  errno = EIO;
}

TEST(free_preserves_errno_whatever_happens) {
  mock_t *mock = new_mock(.before = spoil_errno);
  pool_t *pool = new_pool(mock->provider);
  FOR_EACH_KIND_OF_SIZE(size) {
    void *block = BLOCK(pool_malloc(pool, size));
    errno = EDOM;
    CHECK_OK(pool_free(pool, block));
    CHECK_NE(pool_free(pool, block), POOL_SUCCESS);
    CHECK_OK(pool_free(pool, NULL));
    CHECK_EQ(errno, EDOM);
  }
  CHECK_GT(mock->calls[MOCK_FREE], 0);
}
