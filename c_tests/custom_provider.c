// The fields and flags of provider_ops_t.
#include "support/fixtures.h"

static void use_many_sizes(pool_t *pool, size_t largest, size_t alignment) {
  blocks_t blocks = {calloc(1000, sizeof(void *)), 0};
  for (size_t size = 0; size <= largest; size += 1 + size / 5) {
    for (int i = 0; i < 3; i++) {
      void *block = blocks.at[blocks.count++] = BLOCK(pool_malloc(pool, size));
      CHECK_EQ((uintptr_t)block % alignment, 0);
    }
  }
  check_apart(pool, blocks);
  free_all(pool, blocks);
}

TEST(nothing_is_taken_before_the_first_allocation) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_OK(pool_reset(pool));
  CHECK_EQ(mock->calls[MOCK_ALLOC], 0);
  BLOCK(pool_malloc(pool, 1));
  CHECK_EQ(mock->calls[MOCK_ALLOC], 1);
}

TEST(bad_tables_are_refused_without_a_call_to_destroy) {
  mock_t *mock = new_mock();
  provider_t *out = UNTOUCHED;
#define CHECK_REFUSED(field, value, code)                 \
  do {                                                    \
    provider_ops_t ops = mock_ops(mock);                  \
    ops.field = value;                                    \
    CHECK_FAILS(provider_create(&ops, mock, &out), code); \
    CHECK_CONTAINS(exception_get_what(), #field);         \
  } while (0)
  CHECK_REFUSED(alloc, NULL, POOL_ERROR_INVALID_ARGUMENT);
  CHECK_REFUSED(free, NULL, POOL_ERROR_INVALID_ARGUMENT);
  CHECK_REFUSED(granularity, 3000, POOL_ERROR_INVALID_ALIGNMENT);
  CHECK_REFUSED(granularity, (size_t)1 << 63, POOL_ERROR_INVALID_ALIGNMENT);
  CHECK_REFUSED(min_alignment, 24, POOL_ERROR_INVALID_ALIGNMENT);
  CHECK_REFUSED(max_chunk_size, 100, POOL_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(out, UNTOUCHED);
  CHECK_EQ(mock->calls[MOCK_DESTROY], 0);
}

TEST(any_granularity_is_respected) {
  FOR_EACH(granularity, 1, 16, 256, 64 * KIB, 2 * MIB, GIB) {
    mock_t *mock = new_mock(.granularity = granularity, .purge = true);
    pool_t *pool = new_pool(mock->provider);
    BLOCK(pool_malloc(pool, 40 * MIB + 1));
    use_many_sizes(pool, 3 * MIB, 16);
    CHECK_OK(pool_trim(pool, 0));
    CHECK_OK(pool_destroy(pool));
    CHECK_EQ(mock->allocations, 0);
  }
}

TEST(min_alignment_holds_for_every_way_to_get_a_block) {
  FOR_EACH(alignment, 1, 32, 256, 8 * KIB, 128 * KIB, 2 * MIB) {
    mock_t *mock = new_mock(.min_alignment = alignment, .copy = true, .fill = true);
    pool_t *pool = new_pool(mock->provider);
    size_t least = alignment < 16 ? 16 : alignment;
    use_many_sizes(pool, MIB, least);
    void *grown = NULL;
    for (size_t size = 1; size < MIB; size *= 3) {
      CHECK_EQ((uintptr_t)BLOCK(pool_calloc(pool, 1, size)) % least, 0);
      CHECK_EQ((uintptr_t)BLOCK(pool_aligned_malloc(pool, size, 2)) % least, 0);
      CHECK_EQ((uintptr_t)(grown = BLOCK(pool_realloc(pool, grown, size))) % least, 0);
    }
  }
}

TEST(max_chunk_size_bounds_every_request) {
  FOR_EACH(most, PAGE, 64 * KIB, 100 * PAGE, 4 * MIB) {
    mock_t *mock = new_mock(.max_chunk_size = most);
    pool_t *pool = new_pool(mock->provider);
    use_many_sizes(pool, most, 16);
    BLOCK(pool_malloc(pool, most));
    CHECK_NO_BLOCK(pool_malloc(pool, most + 1), POOL_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(provider_get_last_failed(), mock->provider);
    CHECK_CONTAINS(exception_get_what(), "at most");
    BLOCK(pool_malloc(new_pool(mock->provider, .chunk_size = 2 * most), 8));
  }
}

TEST(calloc_clears_fresh_memory_unless_it_is_zeroed) {
  mock_t *soiled = new_mock(.host = true, .soil = true);
  CHECK(is_filled(BLOCK(pool_calloc(new_pool(soiled->provider), 1, MIB)), MIB, 0));

  mock_t *zeroed = new_mock(.flags = PROVIDER_FLAG_ZEROED, .fill = true);
  pool_t *pool = new_pool(zeroed->provider);
  void *block = BLOCK(pool_calloc(pool, 1, MIB));
  CHECK_EQ(zeroed->calls[MOCK_FILL], 0);
  memset(mock_view(zeroed, block, MIB), 0xff, MIB);
  CHECK_OK(pool_free(pool, block));
  CHECK(is_filled(mock_view(zeroed, BLOCK(pool_calloc(pool, 1, MIB)), MIB), MIB, 0));
}

TEST(zeroed_says_nothing_of_purged_memory) {
  mock_t *mock = new_mock(.host = true, .flags = PROVIDER_FLAG_ZEROED, .purge = true, .soil = true);
  pool_t *pool = new_pool(mock->provider, .chunk_size = 4 * MIB);
  BLOCK(pool_malloc(pool, MIB));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_GT(mock->calls[MOCK_PURGE], 0);
  CHECK(is_filled(BLOCK(pool_calloc(pool, 2, MIB)), 2 * MIB, 0));
}

TEST(chunk_per_block_makes_each_block_an_alloc) {
  mock_t *mock = new_mock(.flags = PROVIDER_FLAG_CHUNK_PER_BLOCK, .copy = true);
  pool_t *pool = new_pool(mock->provider, .chunk_size = 8 * MIB);
  FOR_EACH(size, 0, 48, 3000, 100 * KIB, MIB) {
    blocks_t blocks = allocate_many(pool, 5, size);
    blocks.at[0] = BLOCK(pool_realloc(pool, blocks.at[0], 2 * size + PAGE));
    blocks.at[1] = BLOCK(pool_realloc(pool, blocks.at[1], size / 4));
    CHECK_EQ(mock->allocations, 5);
    for (size_t i = 0; i < blocks.count; i++) {
      CHECK(mock_is_allocation(mock, blocks.at[i], usable_size(pool, blocks.at[i])));
    }
    free_all(pool, blocks);
    CHECK_EQ(mock->allocations, 0);
  }
}

TEST(chunk_per_block_gives_back_the_blocks_that_reset_frees) {
  mock_t *mock = new_mock(.flags = PROVIDER_FLAG_CHUNK_PER_BLOCK);
  pool_t *pool = new_pool(mock->provider);
  allocate_many(pool, 5, MIB);
  CHECK_OK(pool_reset(pool));
  CHECK_EQ(mock->allocations, 0);
}
