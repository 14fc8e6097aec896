// Many blocks in one call.
#include "support/fixtures.h"

static blocks_t new_batch(pool_t *pool, size_t count, size_t size) {
  blocks_t blocks = {.at = calloc(count + 1, sizeof(void *)), .count = count};
  blocks.at[count] = UNTOUCHED;
  CHECK_OK(pool_malloc_batch(pool, size, blocks.at, count));
  CHECK_EQ(blocks.at[count], UNTOUCHED);
  return blocks;
}

TEST(each_block_is_its_own_and_memory_is_reused) {
  FOR_EACH(flags, 0, POOL_FLAG_DEBUG) FOR_EACH(size, 0, 48, 3000, 100 * KIB, MIB) {
    pool_t *pool = new_pool(new_mock()->provider, .flags = flags);
    void *single = BLOCK(pool_malloc(pool, size));
    size_t most = size > 4 * KIB || flags ? 70 : 5000;
    FOR_EACH(count, 1, 63, 64, 65, most, most, most, most) {
      blocks_t blocks = new_batch(pool, count, size);
      CHECK_EQ(stats_of(pool).live_blocks, count + 1);
      for (size_t i = 0; i < count; i++) CHECK_GE(usable_size(pool, blocks.at[i]), size);
      check_apart(pool, blocks);
      CHECK_OK(pool_free_batch(count % 2 ? NULL : pool, blocks.at, count));
      CHECK_EQ(stats_of(pool).live_blocks, 1);
    }
    CHECK_LE(stats_of(pool).peak_reserved_bytes, 2 * most * size + 50 * MIB);
    CHECK_OK(pool_free(pool, single));
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(a_batch_takes_runs_of_holes_and_none_of_their_neighbours) {
  FOR_EACH(run, 1, 7, 8, 9, 17, 63, 64, 65) FOR_EACH(count, 5, 8, 11, 64) {
    pool_t *pool = new_pool(NULL);
    blocks_t all = new_batch(pool, 4096, 64);
    void **holes[4096];
    size_t freed = 0, filled = 0;
    for (size_t i = 0; i < all.count; i++)
      if (i % (run + 3) < (size_t)run) CHECK_OK(pool_free(pool, *(holes[freed++] = &all.at[i])));
    while (filled < freed) {
      blocks_t more = new_batch(pool, freed - filled < (size_t)count ? 1 : count, 64);
      for (size_t i = 0; i < more.count; i++) *holes[filled++] = more.at[i];
      CHECK_EQ(stats_of(pool).live_blocks, all.count - freed + filled);
    }
    check_apart(pool, all);
    CHECK_OK(pool_free_batch(pool, all.at, all.count));
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(a_batch_that_cannot_be_had_leaves_nothing_allocated) {
  FOR_EACH(size, 48, 3000, 300 * KIB) {
    pool_t *pool = new_pool(NULL, .limit = 2 * MIB);
    size_t count = 3 * MIB / size;
    void **blocks = calloc(count, sizeof *blocks);
    CHECK_FAILS(pool_malloc_batch(pool, size, blocks, count), POOL_ERROR_LIMIT_EXCEEDED);
    CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_LIMIT_EXCEEDED);
    CHECK(is_filled(blocks, count * sizeof *blocks, 0));
    CHECK_EQ(stats_of(pool).live_blocks, 0);
    CHECK_OK(pool_malloc_batch(pool, size, blocks, count / 2));
  }
}

TEST(every_pointer_is_checked_and_the_good_ones_are_freed) {
  pool_t *pool = new_pool(NULL), *other = new_pool(NULL);
  heard_t *heard = listen_for_failures();
  char **small = (char **)new_batch(pool, 5, 48).at, *foreign = BLOCK(pool_malloc(other, 48));
  void *mixed[] = {small[0], NULL,     small[1] + 16, BLOCK(pool_malloc(pool, MIB)),
                   small[2], foreign,  small[3],      small[3],
                   small[4], BLOCK(pool_malloc(pool, 3000))};
  CHECK_FAILS(pool_free_batch(pool, mixed, COUNT(mixed)), POOL_ERROR_DOUBLE_FREE);
  CHECK_CONTAINS(exception_get_what(), text("%p is already free", (void *)small[3]));
  CHECK_EQ(heard->count, 3);
  CHECK_EQ(stats_of(pool).live_blocks, 1);
  CHECK_OK(pool_free(pool, small[1]));
  CHECK_OK(pool_free(other, foreign));
}

TEST(a_batch_may_hold_blocks_that_a_profile_has_picked) {
  pool_t *pool = new_pool(NULL);
  CHECK_OK(pool_start_profile(pool, KIB));
  blocks_t blocks = new_batch(pool, 3000, 64);
  check_apart(pool, blocks);
  CHECK_OK(pool_free_batch(pool, blocks.at, blocks.count));
  CHECK_EQ(stats_of(pool).live_blocks, 0);
}

TEST(bad_arguments_are_refused) {
  pool_t *pool = new_pool(NULL);
  void *block = UNTOUCHED;
  CHECK_OK(pool_malloc_batch(pool, 8, NULL, 0));
  CHECK_OK(pool_free_batch(pool, NULL, 0));
  CHECK_FAILS(pool_malloc_batch(NULL, 8, &block, 1), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_malloc_batch(pool, 8, NULL, 1), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_malloc_batch(pool, 8, &block, -1), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_malloc_batch(pool, -1, &block, 1), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_FAILS(pool_free_batch(pool, NULL, 1), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_free_batch(pool, &block, -1), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(block, UNTOUCHED);
}
