// What a pool tries before an allocation fails.
#include "support/fixtures.h"

TEST(freed_small_blocks_make_room_for_one_large) {
  mock_t *mock = new_mock(.capacity = GIB);
  pool_t *pool = new_pool(mock->provider);
  FOR_EACH(size, 1000, 4000, 20000, 70000)
    free_all(pool, allocate_many(pool, 200000000 / size, size));
  free_all(pool, allocate_many(pool, 200000, 4000));
  BLOCK(pool_malloc(pool, 1000 * MIB));
  CHECK_EQ(exception_get_code(), POOL_SUCCESS);
}

TEST(memory_passes_from_any_size_to_any_other) {
  FOR_EACH(is_limit, false, true) {
    size_t all = 80 * MIB;
    mock_t *mock = new_mock(.capacity = is_limit ? 0 : all);
    pool_t *pool = new_pool(mock->provider, .limit = is_limit ? all : 0);
    FOR_EACH(size, 256, 40 * MIB, 128 * KIB, 4096, MIB, 80 * MIB, 1024) {
      blocks_t blocks = exhaust(pool, size);
      CHECK_GE(blocks.count * size, all / 100 * 95);
      free_all(pool, blocks);
    }
  }
}

TEST(the_provider_is_asked_for_no_more_than_is_needed) {
  FOR_EACH(size, 16, PAGE, 25 * PAGE, 3 * MIB) {
    mock_t *mock = new_mock(.capacity = size < PAGE ? PAGE : size);
    heard_t *heard = listen_for_failures();
    BLOCK(pool_malloc(new_pool(mock->provider), size));
    CHECK_EQ(heard->count, 0);
  }
}

TEST(a_request_is_not_rounded_up_to_its_class_when_that_would_not_fit) {
  size_t size = 128 * KIB + PAGE;
  pool_t *pool = new_pool(new_mock(.capacity = size)->provider);
  CHECK_GE(usable_size(pool, BLOCK(pool_malloc(pool, size))), size);
}

TEST(a_provider_with_an_unstated_cap_is_asked_for_less) {
  mock_t *mock = new_mock();
  mock_fail(mock, MOCK_ALLOC, POOL_ERROR_PROVIDER_SPECIFIC, 1);
  BLOCK(pool_malloc(new_pool(mock->provider, .chunk_size = 128 * MIB), MIB));
  CHECK_LT(mock->backed, 128 * MIB);
}

static void cache_plenty(void *pool) {
  FOR_EACH(size, 64, 1024, 16 * KIB) free_all(pool, allocate_many(pool, 4 * MIB / size, size));
}

TEST(blocks_cached_by_a_sleeping_thread_are_used) {
  FOR_EACH(size, 64, 1024, MIB) {
    pool_t *pool = new_pool(new_mock(.capacity = 16 * MIB)->provider, .chunk_size = 16 * MIB);
    run_then_sleep(cache_plenty, pool);
    blocks_t blocks = exhaust(pool, size);
    CHECK_GE(blocks.count * size, 14 * MIB);
    check_apart(pool, blocks);
  }
}

static blocks_t theirs;

static void take_everything(void *pool) { theirs = exhaust(pool, 256); }

TEST(scattered_free_blocks_in_another_threads_slabs_are_used) {
  pool_t *pool = new_pool(new_mock(.capacity = 4 * MIB)->provider);
  run_then_sleep(take_everything, pool);
  for (size_t i = 0; i < theirs.count; i += 10) CHECK_OK(pool_free(pool, theirs.at[i]));
  // The sleeper may keep those of the one slab that it is in.
  CHECK_GE(exhaust(pool, 256).count, theirs.count / 10 - 26);
}

TEST(a_free_block_of_a_larger_class_is_used_last_of_all) {
  pool_t *pool = new_pool(new_mock(.capacity = 4 * MIB)->provider);
  blocks_t blocks = exhaust(pool, 1024);
  exhaust(pool, 16);
  CHECK_OK(pool_free(pool, blocks.at[500]));
  BLOCK(pool_malloc(pool, 600));
}

typedef struct {
  size_t calls, size;
  pool_result_t reason;
  pool_t *pool, *other;
  blocks_t evictable;
} pressure_t;

static bool evict_one(void *user, pool_t *pool, size_t size, pool_result_t reason) {
  pressure_t *seen = user;
  seen->calls++, seen->pool = pool, seen->size = size, seen->reason = reason;
  if (seen->evictable.count == 0) return false;
  CHECK_OK(pool_free(pool, seen->evictable.at[--seen->evictable.count]));
  return true;
}

TEST(the_callback_is_told_what_is_wanted_and_may_decline) {
  FOR_EACH(reason, POOL_ERROR_LIMIT_EXCEEDED, POOL_ERROR_OUT_OF_MEMORY) {
    pressure_t seen = {0};
    pool_t *pool = new_pool(new_mock(.host = true, .capacity = 2 * MIB)->provider,
                            .limit = reason == POOL_ERROR_LIMIT_EXCEEDED ? 2 * MIB : 0,
                            .on_pressure = evict_one, .user = &seen);
    void *block = allocate_many(pool, 2, MIB).at[0];
    CHECK_EQ(seen.calls, 0);
    CHECK_NO_BLOCK(pool_malloc(pool, 100), reason);
    CHECK(seen.calls == 1 && seen.pool == pool && seen.size == 100);
    CHECK_EQ(seen.reason, reason);
    CHECK_NO_BLOCK(pool_calloc(pool, 3, 100), reason);
    CHECK(seen.calls == 2 && seen.size == 300);
    CHECK_NO_BLOCK(pool_aligned_malloc(pool, 100, 4096), reason);
    CHECK_NO_BLOCK(pool_realloc(pool, block, MIB + 1), reason);
    CHECK(seen.calls == 4 && seen.size == MIB + 1);
  }
}

TEST(the_callback_is_asked_until_it_has_freed_enough) {
  pressure_t seen = {0};
  pool_t *pool = new_pool(NULL, .limit = 8 * MIB, .chunk_size = 8 * MIB, .on_pressure = evict_one,
                          .user = &seen);
  seen.evictable = allocate_many(pool, 8, MIB);
  heard_t *heard = listen_for_failures();
  BLOCK(pool_malloc(pool, 3 * MIB));
  CHECK_EQ(seen.calls, 3);
  CHECK_EQ(heard->count, 0);
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_SUCCESS);
}

TEST(the_callback_is_not_asked_when_freeing_cannot_help_or_is_not_needed) {
  pressure_t seen = {0};
  pool_t *pool = new_pool(NULL, .limit = 8 * MIB, .on_pressure = evict_one, .user = &seen);
  CHECK_NO_BLOCK(pool_aligned_malloc(pool, 8, 3), POOL_ERROR_INVALID_ALIGNMENT);
  CHECK_NO_BLOCK(pool_malloc(pool, SIZE_MAX), POOL_ERROR_OUT_OF_MEMORY);
  free_all(pool, allocate_many(pool, 6000, 1024));
  BLOCK(pool_malloc(pool, 8 * MIB));
  CHECK_EQ(seen.calls, 0);
}

static bool lift_limit(void *user, pool_t *pool, size_t size, pool_result_t reason) {
  (void)user, (void)size, (void)reason;
  return pool_set_limit(pool, 0) == POOL_SUCCESS;
}

TEST(the_callback_may_raise_the_limit) {
  BLOCK(pool_malloc(new_pool(NULL, .limit = MIB, .on_pressure = lift_limit), 10 * MIB));
}

static bool trim_other(void *user, pool_t *pool, size_t size, pool_result_t reason) {
  (void)size, (void)reason;
  pressure_t *seen = user;
  CHECK_EQ(++seen->calls, 1);
  // Its own allocations fail without coming back here.
  CHECK(!pool_malloc(pool, 8 * MIB));
  return pool_trim(seen->other, 0) == POOL_SUCCESS;
}

TEST(the_callback_may_allocate_and_trim_another_pool) {
  mock_t *mock = new_mock(.capacity = 8 * MIB);
  pressure_t seen = {.other = new_pool(mock->provider)};
  free_all(seen.other, allocate_many(seen.other, 6, MIB));
  BLOCK(pool_malloc(new_pool(mock->provider, .on_pressure = trim_other, .user = &seen), 8 * MIB));
  CHECK_EQ(seen.calls, 1);
}

static bool decline(void *user, pool_t *pool, size_t size, pool_result_t reason) {
  (void)user, (void)pool, (void)size, (void)reason;
  return false;
}

TEST(no_request_fails_before_the_pool_has_looked_everywhere) {
  pool_t *pool = new_pool(NULL, .limit = 64 * MIB, .on_pressure = decline);
  void *first = BLOCK(pool_malloc(pool, 12 * MIB)), *second = BLOCK(pool_malloc(pool, 12 * MIB));
  BLOCK(pool_malloc(pool, 36 * MIB));
  CHECK_NO_BLOCK(pool_malloc(pool, 20 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  BLOCK(pool_realloc(pool, first, MIB));
  BLOCK(pool_realloc(pool, second, MIB));
  BLOCK(pool_malloc(pool, 20 * MIB));
}

static size_t refilled;

static void fill_with_kibibytes(void *pool) { refilled = exhaust(pool, KIB).count; }

TEST(blocks_whose_pages_were_purged_serve_any_thread) {
  provider_t *segment;
  provider_file_options_t options = {.struct_size = sizeof options, .size = 16 * MIB};
  CHECK_OK(provider_create_shared_memory(NULL, &options, &segment));
  pool_t *pool = new_pool(segment);
  blocks_t blocks = exhaust(pool, KIB);
  size_t freed = 0;
  for (size_t i = 0; i < blocks.count; i++) {
    if (i % 20) freed += pool_free(pool, blocks.at[i]) == POOL_SUCCESS;
  }
  CHECK_OK(pool_trim(pool, 0));
  on_new_thread(fill_with_kibibytes, pool);
  CHECK_GE(refilled, freed);
}
