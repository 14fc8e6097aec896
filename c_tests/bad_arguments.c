// NULL handles and outputs, overflowing sizes and bad alignments.
#include "support/fixtures.h"

#define CHECK_INVALID(call) CHECK_FAILS(call, POOL_ERROR_INVALID_ARGUMENT)

TEST(a_null_handle) {
  void *out;
  pool_stats_t stats = {.struct_size = sizeof stats};
  CHECK_NO_BLOCK(pool_malloc(NULL, 8), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_NO_BLOCK(pool_calloc(NULL, 1, 8), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_NO_BLOCK(pool_aligned_malloc(NULL, 8, 64), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_NO_BLOCK(pool_realloc(NULL, NULL, 8), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_INVALID(pool_destroy(NULL));
  CHECK_INVALID(pool_reset(NULL));
  CHECK_INVALID(pool_trim(NULL, 0));
  CHECK_INVALID(pool_set_limit(NULL, 0));
  CHECK_INVALID(pool_get_stats(NULL, &stats));
  CHECK_INVALID(pool_get_provider(NULL, (provider_t **)&out));
  CHECK_INVALID(pool_get_metadata_provider(NULL, (provider_t **)&out));
  CHECK_INVALID(pool_get_last_allocation_error(NULL));
  CHECK_INVALID(provider_create(NULL, NULL, (provider_t **)&out));
  CHECK_INVALID(provider_destroy(NULL));
  CHECK_INVALID(provider_alloc(NULL, 8, 0, &out));
  CHECK_INVALID(provider_free(NULL, &out, 8));
  CHECK_EQ(pool_good_size(NULL, 8), 0);
}

TEST(a_null_output) {
  static char buffer[64];
  mock_t *mock = new_mock();
  provider_ops_t ops = mock_ops(mock);
  pool_t *pool = new_pool(NULL);
  CHECK_INVALID(pool_create(NULL, NULL, NULL));
  CHECK_INVALID(provider_create(&ops, mock, NULL));
  CHECK_INVALID(provider_create_os(NULL, NULL));
  CHECK_INVALID(provider_create_fixed(buffer, sizeof buffer, NULL, NULL));
  CHECK_INVALID(pool_get_stats(pool, NULL));
  CHECK_INVALID(pool_get_provider(pool, NULL));
  CHECK_INVALID(pool_get_metadata_provider(pool, NULL));
  CHECK_INVALID(exception_get_info(NULL));
  FOR_EACH_KIND_OF_SIZE(size) {
    void *block = BLOCK(pool_malloc(pool, size));
    CHECK_INVALID(pool_get_usable_size(pool, block, NULL));
    CHECK_INVALID(pool_get_block_info(block, NULL));
  }
  CHECK_EQ(mock->calls[MOCK_DESTROY], 0);
}

TEST(freeing_null_succeeds_but_it_has_no_size) {
  pool_t *pool = new_pool(NULL);
  CHECK_OK(pool_free(pool, NULL));
  CHECK_OK(pool_free(NULL, NULL));
  CHECK_EQ(exception_get_code(), POOL_SUCCESS);
  size_t size;
  CHECK_FAILS(pool_get_usable_size(pool, NULL, &size), POOL_ERROR_INVALID_POINTER);
}

TEST(a_size_that_cannot_exist) {
  pool_t *pools[] = {
      new_pool(NULL),
      new_pool(new_fixed(map_memory(MIB, PROT_READ | PROT_WRITE), MIB)),
      new_pool(new_mock(.host = true, .capacity = 64 * MIB, .min_alignment = 256)->provider),
  };
  for (size_t i = 0; i < COUNT(pools); i++) {
    pool_t *pool = pools[i];
    void *block = BLOCK(pool_malloc(pool, 8));
    FOR_EACH(size, (size_t)1 << 56, (size_t)1 << 57, SIZE_MAX / 2, SIZE_MAX / 2 + 1, SIZE_MAX - GIB,
             SIZE_MAX - 4095, SIZE_MAX - 15, SIZE_MAX) {
      CHECK_NO_BLOCK(pool_malloc(pool, size), POOL_ERROR_OUT_OF_MEMORY);
      CHECK_NO_BLOCK(pool_calloc(pool, 1, size), POOL_ERROR_OUT_OF_MEMORY);
      CHECK_NO_BLOCK(pool_aligned_malloc(pool, size, GIB), POOL_ERROR_OUT_OF_MEMORY);
      CHECK_NO_BLOCK(pool_realloc(pool, block, size), POOL_ERROR_OUT_OF_MEMORY);
    }
    check_sound(pool);
  }
}

TEST(a_calloc_whose_product_wraps) {
  pool_t *pool = new_pool(NULL);
  check_sound(pool);
  CHECK_NO_BLOCK(pool_calloc(pool, 4 * GIB, 4 * GIB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_NO_BLOCK(pool_calloc(pool, SIZE_MAX / 2 + 25, 2), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_NO_BLOCK(pool_calloc(pool, SIZE_MAX, SIZE_MAX), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(provider_get_last_failed(), NULL);
}

TEST(a_bad_alignment) {
  pool_t *pool = new_pool(NULL);
  check_sound(pool);
  FOR_EACH(alignment, 0, 3, 24, 4097, GIB + 1, (size_t)1 << 41, (size_t)1 << 63, SIZE_MAX) {
    CHECK_NO_BLOCK(pool_aligned_malloc(pool, 48, alignment), POOL_ERROR_INVALID_ALIGNMENT);
  }
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_INVALID_ALIGNMENT);
  check_sound(pool);
}

TEST(a_chunk_size_that_cannot_exist) {
  pool_t *pool;
  pool_options_t options = {.struct_size = sizeof options, .chunk_size = SIZE_MAX};
  CHECK_INVALID(pool_create(NULL, &options, &pool));
}

TEST(a_handle_of_the_wrong_kind_or_a_second_destroy) {
  pool_t *pool = new_pool(NULL), *out;
  CHECK_INVALID(pool_create((provider_t *)pool, NULL, &out));
  CHECK_INVALID(provider_destroy((provider_t *)pool));
  CHECK_INVALID(pool_destroy((pool_t *)new_mock()->provider));
  CHECK_OK(pool_destroy(pool));
  CHECK_INVALID(pool_destroy(pool));
}
