// Destroying pools and providers, in either order.
#include "support/fixtures.h"

TEST(the_pool_may_go_first) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider);
  FOR_EACH_KIND_OF_SIZE(size) BLOCK(pool_malloc(pool, size));
  CHECK_OK(pool_destroy(pool));
  CHECK_EQ(mock->allocations, 0);
  CHECK_EQ(mock->calls[MOCK_DESTROY], 0);
  CHECK_OK(provider_destroy(mock->provider));
  CHECK_EQ(mock->calls[MOCK_DESTROY], 1);
}

TEST(providers_may_go_first_and_last_until_their_last_pool) {
  mock_t *data = new_mock(), *metadata = new_mock(.host = true);
  pool_t *first = new_pool(data->provider, .metadata_provider = metadata->provider);
  pool_t *second = new_pool(data->provider);
  CHECK_OK(provider_destroy(data->provider));
  CHECK_OK(provider_destroy(metadata->provider));
  check_sound(first);
  CHECK_EQ(metadata->calls[MOCK_DESTROY], 0);
  CHECK_OK(pool_destroy(first));
  CHECK_EQ(metadata->calls[MOCK_DESTROY], 1);
  check_sound(second);
  CHECK_EQ(data->calls[MOCK_DESTROY], 0);
  CHECK_OK(pool_destroy(second));
  CHECK_EQ(data->calls[MOCK_DESTROY], 1);
  CHECK_EQ(data->allocations + metadata->allocations, 0);
}

TEST(a_destroyed_providers_handle_is_refused) {
  mock_t *mock = new_mock(.host = true);
  provider_t *gone = mock->provider;
  pool_t *pool = new_pool(gone), *out;
  void *memory;
  CHECK_OK(provider_destroy(gone));
  pool_options_t options = {.struct_size = sizeof options, .metadata_provider = gone};
  FOR_EACH(pool_is_alive, true, false) {
    if (!pool_is_alive) CHECK_OK(pool_destroy(pool));
    CHECK_FAILS(provider_destroy(gone), POOL_ERROR_INVALID_ARGUMENT);
    CHECK_FAILS(pool_create(gone, NULL, &out), POOL_ERROR_INVALID_ARGUMENT);
    CHECK_FAILS(pool_create(NULL, &options, &out), POOL_ERROR_INVALID_ARGUMENT);
    CHECK_FAILS(provider_alloc(gone, 8, 0, &memory), POOL_ERROR_INVALID_ARGUMENT);
    CHECK_EQ(mock->calls[MOCK_DESTROY], !pool_is_alive);
  }
}

TEST(a_failed_create_does_not_keep_its_providers_alive) {
  mock_t *data = new_mock(), *metadata = new_mock(.host = true, .capacity = 1);
  pool_options_t options = {.struct_size = sizeof options, .metadata_provider = metadata->provider};
  pool_t *pool;
  CHECK_FAILS(pool_create(data->provider, &options, &pool), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_OK(provider_destroy(data->provider));
  CHECK_OK(provider_destroy(metadata->provider));
  CHECK_EQ(data->calls[MOCK_DESTROY] + metadata->calls[MOCK_DESTROY], 2);
}

static void keep_some_and_cache_some(void *pool) {
  allocate_many(pool, 100, 64);
  free_all(pool, allocate_many(pool, 100, 5000));
}

TEST(destroy_takes_back_what_sleeping_threads_hold) {
  mock_t *mock = new_mock(.host = true);
  pool_t *pool = new_pool(mock->provider, .metadata_provider = mock->provider);
  sleeper_t *sleeper = run_then_sleep(keep_some_and_cache_some, pool);
  CHECK_OK(pool_destroy(pool));
  CHECK_EQ(mock->allocations, 0);
  // Its exit would crash if it looked at the pool, whose bookkeeping is unmapped.
  finish(sleeper);
}

TEST(a_new_pool_knows_nothing_of_a_destroyed_ones_blocks) {
  FOR_EACH_KIND_OF_SIZE(size) {
    pool_t *pool = new_pool(NULL);
    void *stale = BLOCK(pool_malloc(pool, size));
    CHECK_OK(pool_destroy(pool));
    pool = new_pool(NULL);
    CHECK_FAILS(pool_free(pool, stale), POOL_ERROR_INVALID_POINTER);
    CHECK_FAILS(pool_free(NULL, stale), POOL_ERROR_INVALID_POINTER);
    check_sound(pool);
    CHECK_OK(pool_destroy(pool));
  }
}

static pool_t *pool_at_exit;

static void use_and_destroy(void) {
  check_sound(pool_at_exit);
  CHECK_NO_BLOCK(pool_malloc(pool_at_exit, SIZE_MAX), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_OK(pool_destroy(pool_at_exit));
}

TEST(pools_work_in_atexit_handlers) {
  CHECK_EQ(atexit(use_and_destroy), 0);
  pool_at_exit = new_pool(NULL);
  BLOCK(pool_malloc(pool_at_exit, 8));
}
