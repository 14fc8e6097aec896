// Pools inside other pools' blocks, and calls that name no pool.
#include "support/fixtures.h"

static pool_t *pool_inside(void *block, size_t size) { return new_pool(new_fixed(block, size)); }

TEST(a_null_pool_means_the_one_that_holds_the_block) {
  pool_t *pools[] = {new_pool(NULL), new_pool(new_mock(.host = true)->provider)};
  FOR_EACH(i, 0, 1)
    FOR_EACH(size, 48, 3000, 100 * KIB, MIB) {
      void *block = BLOCK(pool_malloc(pools[i], size));
      CHECK_EQ(usable_size(NULL, block), usable_size(pools[i], block));
      paint(block, size, 1);
      block = BLOCK(pool_realloc(NULL, block, 3 * size));
      CHECK(is_painted(block, size, 1));
      CHECK_EQ(info_of(block).pool, pools[i]);
      CHECK_OK(pool_free(NULL, block));
      CHECK_EQ(stats_of(pools[i]).live_blocks, 0);
    }
}

TEST(a_failed_realloc_with_a_null_pool_is_that_pools_failure) {
  pool_t *pool = new_pool(NULL, .limit = MIB);
  void *block = BLOCK(pool_malloc(pool, 8));
  CHECK_NO_BLOCK(pool_realloc(NULL, block, 2 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_EQ(last_failure().pool, pool);
}

TEST(the_innermost_pool_answers_at_any_depth) {
  pool_t *pools[5] = {new_pool(NULL)};
  void *blocks[5];
  // The last pools sit in blocks of slabs. Several blocks may start at one address.
  size_t sizes[] = {128 * MIB, 4 * MIB, 32 * KIB, 1024, 16};
  for (size_t i = 0; i < COUNT(pools); i++) {
    if (i > 0) pools[i] = pool_inside(blocks[i - 1], sizes[i - 1]);
    blocks[i] = BLOCK(pool_malloc(pools[i], sizes[i]));
    CHECK_EQ(info_of(blocks[i]).pool, pools[i]);
    CHECK_EQ(usable_size(NULL, blocks[i]), sizes[i]);
  }
  for (size_t i = 0; i < COUNT(pools); i++) CHECK_EQ(usable_size(pools[i], blocks[i]), sizes[i]);
  for (size_t i = COUNT(pools); i-- > 0;) {
    CHECK_OK(pool_free(NULL, blocks[i]));
    CHECK_EQ(stats_of(pools[i]).live_blocks, 0);
    CHECK_OK(pool_destroy(pools[i]));
  }
}

TEST(a_double_free_in_the_inner_pool_does_not_free_the_outer_block) {
  pool_t *outer = new_pool(NULL);
  void *arena = BLOCK(pool_malloc(outer, MIB));
  void *block = BLOCK(pool_malloc(pool_inside(arena, MIB), 64));
  CHECK_EQ(block, arena);
  CHECK_OK(pool_free(NULL, block));
  CHECK_FAILS(pool_free(NULL, block), POOL_ERROR_DOUBLE_FREE);
  CHECK_EQ(stats_of(outer).live_blocks, 1);
}

TEST(each_pool_refuses_the_others_blocks) {
  pool_t *outer = new_pool(NULL);
  char *arena = BLOCK(pool_malloc(outer, MIB));
  pool_t *inner = pool_inside(arena + 64, MIB - 64);
  void *block = BLOCK(pool_malloc(inner, 64));
  CHECK_FAILS(pool_free(outer, block), POOL_ERROR_INVALID_POINTER);
  CHECK_FAILS(pool_free(inner, arena), POOL_ERROR_INVALID_POINTER);
  CHECK_EQ(stats_of(outer).live_blocks + stats_of(inner).live_blocks, 2);
}

TEST(where_the_inner_pool_has_no_block_the_outer_block_is_described) {
  pool_t *outer = new_pool(NULL);
  char *arena = BLOCK(pool_malloc(outer, MIB));
  char *block = BLOCK(pool_malloc(pool_inside(arena, MIB), 64));
  CHECK_EQ(info_of(block + 64).pool, outer);
  CHECK_EQ(info_of(block + 64).block, arena);
}

TEST(the_outer_pool_may_be_destroyed_first) {
  pool_t *outer = new_pool(new_mock()->provider);
  pool_t *inner = pool_inside(BLOCK(pool_malloc(outer, MIB)), MIB);
  BLOCK(pool_malloc(inner, 64));
  CHECK_OK(pool_destroy(outer));
  CHECK_OK(pool_destroy(inner));
  check_sound(new_pool(NULL));
}

static pool_result_t take_from_pool(void *outer, size_t size, size_t alignment, void **out,
                                    pool_native_error_t *error) {
  if ((*out = pool_aligned_malloc(outer, size, alignment))) return POOL_SUCCESS;
  exception_copy_what(error->message, sizeof error->message);
  return POOL_ERROR_OUT_OF_MEMORY;
}

static pool_result_t return_to_pool(void *outer, void *start, size_t size,
                                    pool_native_error_t *error) {
  (void)size, (void)error;
  return pool_free(outer, start);
}

TEST(a_provider_may_draw_on_another_pool) {
  pool_t *outer = new_pool(NULL, .name = "outer", .limit = 16 * MIB);
  provider_ops_t ops = {.struct_size = sizeof ops, .alloc = take_from_pool, .free = return_to_pool};
  provider_t *provider;
  CHECK_OK(provider_create(&ops, outer, &provider));
  pool_t *inner = new_pool(provider, .name = "inner");
  blocks_t blocks = exhaust(inner, 1024);
  CHECK_CONTAINS(exception_get_what(), "pool_malloc(1024) on pool \"inner\"");
  CHECK_CONTAINS(exception_get_what(), "on pool \"outer\"");
  CHECK_EQ(pool_get_last_allocation_error(inner), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(pool_get_last_allocation_error(outer), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_GE(blocks.count, 15 * KIB);
  free_all(NULL, blocks);
  CHECK_OK(pool_destroy(inner));
  CHECK_EQ(stats_of(outer).live_blocks, 0);
}
