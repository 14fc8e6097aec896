// provider_alloc and provider_free, for an allocator of the caller's own.
#include "support/fixtures.h"

TEST(every_kind_of_provider_gives_aligned_usable_memory) {
  provider_t *os;
  CHECK_OK(provider_create_os(NULL, &os));
  provider_t *providers[] = {
      os,
      new_fixed(map_memory(9 * MIB, PROT_READ | PROT_WRITE) + 1, 8 * MIB),
      new_mock(.host = true)->provider,
      new_mock(.host = true, .skew = 8)->provider,
      new_mock(.host = true, .commit = true)->provider,
  };
  for (size_t i = 0; i < COUNT(providers); i++) {
    FOR_EACH(size, 1, 5000, MIB)
      FOR_EACH(alignment, 0, 1, 64, 2 * MIB) {
        note("provider %zu, size %zu, alignment %zu", i, size, alignment);
        void *memory;
        CHECK_OK(provider_alloc(providers[i], size, alignment, &memory));
        CHECK_EQ((uintptr_t)memory % (alignment < 16 ? 16 : alignment), 0);
        memset(memory, 1, size);
        CHECK_OK(provider_free(providers[i], memory, size));
      }
  }
}

TEST(a_bad_free_never_reaches_the_provider) {
  mock_t *mock = new_mock(), *other = new_mock();
  void *memory, *block = BLOCK(pool_malloc(new_pool(mock->provider), MIB));
  CHECK_OK(provider_alloc(mock->provider, MIB, 0, &memory));
  pool_block_info_t info = info_of(block);
  pool_result_t refused = POOL_ERROR_INVALID_POINTER;
  FOR_EACH(size, 0, MIB / 2, 2 * MIB, SIZE_MAX) {
    CHECK_FAILS(provider_free(mock->provider, memory, size), refused);
  }
  CHECK_FAILS(provider_free(mock->provider, (char *)memory + PAGE, MIB - PAGE), refused);
  CHECK_FAILS(provider_free(mock->provider, info.chunk, info.chunk_size), refused);
  CHECK_FAILS(provider_free(other->provider, memory, MIB), refused);
  CHECK_FAILS(pool_free(NULL, memory), refused);
  CHECK_OK(provider_free(mock->provider, NULL, MIB));
  CHECK_EQ(mock->calls[MOCK_FREE], 0);
  CHECK_OK(provider_free(mock->provider, memory, MIB));
  CHECK_FAILS(provider_free(mock->provider, memory, MIB), refused);
  CHECK_EQ(mock->calls[MOCK_FREE], 1);
}

TEST(bad_requests_never_reach_the_provider) {
  mock_t *mock = new_mock();
  void *out;
  CHECK_FAILS(provider_alloc(mock->provider, 0, 0, &out), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(provider_alloc(mock->provider, 8, 0, NULL), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(provider_alloc(mock->provider, 8, 24, &out), POOL_ERROR_INVALID_ALIGNMENT);
  CHECK_FAILS(provider_alloc(mock->provider, SIZE_MAX, 0, &out), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(mock->calls[MOCK_ALLOC], 0);
}

TEST(failures_are_recorded_as_a_pools_are) {
  mock_t *mock = new_mock(.capacity = MIB);
  void *memory;
  CHECK_FAILS(provider_alloc(mock->provider, 2 * MIB, 0, &memory), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(provider_get_last_failed(), mock->provider);
  CHECK_EQ(last_failure().native_code, MOCK_FULL);
  CHECK_EQ(last_failure().pool, NULL);

  CHECK_OK(provider_alloc(mock->provider, MIB, 0, &memory));
  mock_fail(mock, MOCK_FREE, POOL_ERROR_PROVIDER_SPECIFIC, 1);
  CHECK_FAILS(provider_free(mock->provider, memory, MIB), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(last_failure().native_code, MOCK_LOST);
  CHECK_OK(provider_destroy(mock->provider));
  CHECK_EQ(mock->calls[MOCK_FREE], 1);
}

TEST(a_failed_commit_gives_the_reservation_back) {
  mock_t *mock = new_mock(.commit = true, .capacity = MIB);
  void *memory;
  CHECK_FAILS(provider_alloc(mock->provider, 2 * MIB, 0, &memory), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(mock->allocations, 0);
}

TEST(destroy_frees_what_was_not_given_back) {
  mock_t *mock = new_mock(), *other = new_mock();
  void *memory;
  for (int i = 0; i < 6; i++)
    CHECK_OK(provider_alloc((i % 2 ? mock : other)->provider, 8, 0, &memory));
  CHECK_OK(provider_destroy(mock->provider));
  CHECK_EQ(mock->allocations, 0);
  CHECK_EQ(other->allocations, 3);
}
