// Where a pool's bookkeeping lives.
#include "support/fixtures.h"

TEST(bookkeeping_comes_from_the_metadata_provider_and_goes_back) {
  mock_t *data = new_mock(), *metadata = new_mock(.host = true, .soil = true);
  pool_t *pool = new_pool(data->provider, .metadata_provider = metadata->provider);
  size_t at_first = metadata->backed;
  CHECK_GT(at_first, 0);
  allocate_many(pool, 300000, 16);
  CHECK_GT(metadata->backed, at_first);
  CHECK_EQ(stats_of(pool).reserved_bytes, data->backed);
  CHECK_OK(pool_destroy(pool));
  CHECK_EQ(metadata->allocations, 0);
}

TEST(bookkeeping_does_not_count_against_the_limit) {
  mock_t *mock = new_mock(.host = true);
  pool_t *pool = new_pool(mock->provider, .metadata_provider = mock->provider, .limit = MIB);
  BLOCK(pool_malloc(pool, MIB));
  CHECK_GT(mock->backed, MIB);
}

TEST(any_host_provider_will_do) {
  provider_t *providers[] = {
      new_fixed(map_memory(2 * MIB, PROT_READ | PROT_WRITE) + 3, MIB),
      new_mock(.host = true, .commit = true, .purge = true)->provider,
      new_mock(.host = true, .granularity = 2 * MIB)->provider,
      new_mock(.host = true, .max_chunk_size = 64 * KIB)->provider,
      new_mock(.host = true, .flags = PROVIDER_FLAG_CHUNK_PER_BLOCK)->provider,
  };
  for (size_t i = 0; i < COUNT(providers); i++) {
    note("provider %zu", i);
    pool_t *pool = new_pool(NULL, .metadata_provider = providers[i]);
    free_all(pool, allocate_many(pool, 100000, 16));
    CHECK_OK(pool_trim(pool, 0));
    check_sound(pool);
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(one_buffer_can_hold_both_blocks_and_bookkeeping) {
  provider_t *provider = new_fixed(map_memory(MIB, PROT_READ | PROT_WRITE), MIB);
  pool_t *pool = new_pool(provider, .metadata_provider = provider);
  blocks_t blocks = exhaust(pool, 1024);
  CHECK_GE(blocks.count, 700);
  for (size_t i = 0; i < blocks.count; i++) memset(blocks.at[i], 0xff, 1024);
  free_all(pool, blocks);
  CHECK_OK(pool_destroy(pool));
  void *all;
  CHECK_OK(provider_alloc(provider, MIB, 0, &all));
}

TEST(inaccessible_or_shared_memory_is_refused) {
  mock_t *unfit[] = {new_mock(), new_mock(.host = true, .flags = PROVIDER_FLAG_SHARED)};
  for (size_t i = 0; i < COUNT(unfit); i++) {
    pool_options_t options = {.struct_size = sizeof options,
                              .metadata_provider = unfit[i]->provider};
    pool_t *pool;
    CHECK_FAILS(pool_create(NULL, &options, &pool), POOL_ERROR_INVALID_ARGUMENT);
    CHECK_CONTAINS(exception_get_what(), "metadata provider");
    CHECK_EQ(unfit[i]->calls[MOCK_ALLOC], 0);
  }
}

TEST(a_pool_survives_running_out_of_bookkeeping) {
  FOR_EACH(capacity, 64 * KIB, 200 * KIB, 512 * KIB)
    FOR_EACH(size, 16, 3000, MIB) {
      note("capacity %zu, size %zu", capacity, size);
      mock_t *data = new_mock(), *metadata = new_mock(.host = true, .capacity = capacity);
      pool_t *pool = new_pool(data->provider, .metadata_provider = metadata->provider);
      blocks_t blocks = exhaust(pool, size);
      CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_OUT_OF_MEMORY);
      CHECK_EQ(provider_get_last_failed(), metadata->provider);
      CHECK_EQ(stats_of(pool).live_blocks, blocks.count);
      free_all(pool, blocks);
      BLOCK(pool_malloc(pool, size));
      CHECK_OK(pool_destroy(pool));
      CHECK_EQ(data->allocations + metadata->allocations, 0);
    }
}
