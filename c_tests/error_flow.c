// From a NULL block to the provider's own code and words.
#include "support/fixtures.h"

static void check_native(provider_t *provider, const char *wanted_message, int32_t wanted_code) {
  const char *message = NULL;
  int32_t code = -1;
  CHECK_OK(provider_get_last_native_error(provider, &message, &code));
  CHECK_TEXT(message, wanted_message);
  CHECK_EQ(code, wanted_code);
}

static mock_t *failing_mock(pool_result_t result) {
  mock_t *mock = new_mock(.host = true);
  mock_fail(mock, MOCK_ALLOC, result, ALWAYS);
  return mock;
}

static void fail_once(mock_t *mock) {
  void *out;
  CHECK_NE(provider_alloc(mock->provider, 8, 0, &out), POOL_SUCCESS);
}

TEST(leads_to_the_data_or_the_metadata_provider) {
  FOR_EACH(in_metadata, false, true)
    FOR_EACH(is_lost, false, true) {
      pool_result_t result = is_lost ? POOL_ERROR_PROVIDER_SPECIFIC : POOL_ERROR_OUT_OF_MEMORY;
      mock_t *data = new_mock(), *metadata = new_mock(.host = true);
      mock_t *failing = in_metadata ? metadata : data, *innocent = in_metadata ? data : metadata;
      pool_t *pool = new_pool(data->provider, .metadata_provider = metadata->provider);
      mock_fail(failing, MOCK_ALLOC, result, ALWAYS);
      exhaust(pool, 64);

      CHECK_EQ(pool_get_last_allocation_error(pool), result);
      CHECK_EQ(provider_get_last_failed(), failing->provider);
      const char *message = is_lost ? "device lost" : "device full";
      int32_t code = is_lost ? MOCK_LOST : MOCK_FULL;
      check_native(failing->provider, message, code);
      check_native(NULL, message, code);
      check_native(innocent->provider, "", 0);
      exception_info_t info = last_failure();
      CHECK(info.code == result && info.native_code == code);
      CHECK(info.pool == pool && info.provider == failing->provider);
      CHECK_EQ(strstr(info.what, "metadata provider") != NULL, in_metadata);

      mock_heal(failing);
      check_sound(pool);
    }
}

TEST(a_failed_create_names_the_metadata_provider) {
  mock_t *mock = failing_mock(POOL_ERROR_PROVIDER_SPECIFIC);
  pool_options_t options = {.struct_size = sizeof options, .metadata_provider = mock->provider};
  pool_t *pool;
  CHECK_FAILS(pool_create(NULL, &options, &pool), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(provider_get_last_failed(), mock->provider);
  check_native(NULL, "device lost", MOCK_LOST);
  CHECK_EQ(last_failure().pool, NULL);
}

TEST(before_any_failure_there_is_no_provider_and_no_native_error) {
  CHECK_EQ(provider_get_last_failed(), NULL);
  check_native(NULL, "", 0);
  check_native(new_mock()->provider, "", 0);
  CHECK_OK(provider_get_last_native_error(NULL, NULL, NULL));
}

TEST(a_destroyed_provider_is_not_named_nor_is_the_next_at_its_address) {
  mock_t *mock = failing_mock(POOL_ERROR_PROVIDER_SPECIFIC);
  fail_once(mock);
  CHECK_OK(provider_destroy(mock->provider));
  CHECK_EQ(provider_get_last_failed(), NULL);
  check_native(new_mock()->provider, "", 0);
  CHECK_EQ(provider_get_last_failed(), NULL);
  check_native(NULL, "device lost", MOCK_LOST);
}

TEST(other_failures_leave_the_last_provider_failure_alone) {
  mock_t *mock = failing_mock(POOL_ERROR_PROVIDER_SPECIFIC);
  fail_once(mock);
  CHECK_FAILS(pool_trim(NULL, 0), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(provider_get_last_failed(), mock->provider);
  check_native(NULL, "device lost", MOCK_LOST);
  CHECK(!last_failure().provider && !last_failure().native_code);
}

TEST(the_four_latest_providers_are_remembered) {
  mock_t *mocks[10];
  for (size_t i = 0; i < COUNT(mocks); i++) {
    mocks[i] = failing_mock(i % 2 ? POOL_ERROR_PROVIDER_SPECIFIC : POOL_ERROR_OUT_OF_MEMORY);
    for (int repeat = 0; repeat < 5; repeat++) fail_once(mocks[i]);
  }
  for (size_t i = COUNT(mocks) - 4; i < COUNT(mocks); i++) {
    check_native(mocks[i]->provider, i % 2 ? "device lost" : "device full",
                 i % 2 ? MOCK_LOST : MOCK_FULL);
  }
  fail_once(mocks[6]);
  CHECK_EQ(provider_get_last_failed(), mocks[6]->provider);
}

TEST(the_eight_latest_pools_are_remembered) {
  pool_t *pools[20];
  for (size_t i = 0; i < COUNT(pools); i++) {
    pools[i] = new_pool(NULL, .limit = MIB);
    CHECK_EQ(pool_get_last_allocation_error(pools[i]), POOL_SUCCESS);
    for (int repeat = 0; repeat < 9; repeat++)
      CHECK(!pool_malloc(pools[i], i % 2 ? SIZE_MAX : GIB));
  }
  for (size_t i = COUNT(pools) - 8; i < COUNT(pools); i++) {
    CHECK_EQ(pool_get_last_allocation_error(pools[i]),
             i % 2 ? POOL_ERROR_OUT_OF_MEMORY : POOL_ERROR_LIMIT_EXCEEDED);
  }
}

TEST(only_another_failed_allocation_changes_a_pools_last_error) {
  pool_t *pool = new_pool(NULL, .limit = MIB);
  CHECK_NO_BLOCK(pool_malloc(pool, GIB), POOL_ERROR_LIMIT_EXCEEDED);
  void *block = BLOCK(pool_malloc(pool, 8));
  CHECK_OK(pool_free(pool, block));
  CHECK_FAILS(pool_free(pool, block), POOL_ERROR_DOUBLE_FREE);
  CHECK_FAILS(pool_get_stats(pool, NULL), POOL_ERROR_INVALID_ARGUMENT);
  for (int i = 0; i < 20; i++)
    CHECK_FAILS(pool_free(new_pool(NULL), &i), POOL_ERROR_INVALID_POINTER);
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_NO_BLOCK(pool_malloc(pool, SIZE_MAX), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_OUT_OF_MEMORY);
}

TEST(a_new_pool_at_an_old_address_has_no_last_error) {
  for (int round = 0; round < 10; round++) {
    pool_t *pool = new_pool(NULL);
    CHECK_EQ(pool_get_last_allocation_error(pool), POOL_SUCCESS);
    CHECK(!pool_malloc(pool, SIZE_MAX));
    CHECK_OK(pool_destroy(pool));
  }
}
