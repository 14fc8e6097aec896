// After a fatal error, pools refuse to hand out dead memory, and can still be wound up.
#include "support/composed.h"

#define CHECK_DEAD(call)                                 \
  do {                                                   \
    CHECK_NO_BLOCK(call, POOL_ERROR_PROVIDER_SPECIFIC);  \
    CHECK_EQ(last_failure().native_code, MOCK_LOST);     \
    CHECK_CONTAINS(exception_get_what(), "device lost"); \
  } while (0)

static void lose(provider_t *provider) {
  CHECK_OK(provider_set_fatal_error(provider, MOCK_LOST, "device lost"));
}

// Leaves free blocks in this thread's cache, and free memory in the pool.
static void warm(void *pool) {
  FOR_EACH(size, 48, 3000, 300 * KIB) {
    BLOCK(pool_malloc(pool, size));
    CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, size))));
  }
}

static void check_dead(void *pool) {
  FOR_EACH(size, 0, 48, 3000, 300 * KIB, 40 * MIB) {
    CHECK_DEAD(pool_malloc(pool, size));
    CHECK_DEAD(pool_calloc(pool, 1, size));
    CHECK_DEAD(pool_aligned_malloc(pool, size, 64));
    CHECK_DEAD(pool_realloc(pool, NULL, size));
  }
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_PROVIDER_SPECIFIC);
}

TEST(a_callbacks_fatal_error_halts_every_pool_of_the_provider) {
  mock_t *mock = new_mock(.host = true);
  pool_t *pool = new_pool(mock->provider), *sibling = new_pool(mock->provider);
  pool_t *unrelated = new_pool(NULL);
  warm(pool), warm(sibling), warm(unrelated);
  size_t calls = mock->calls[MOCK_ALLOC];
  mock_fail(mock, MOCK_ALLOC, PROVIDER_ERROR_FATAL, 1);
  CHECK_DEAD(pool_malloc(pool, 40 * MIB));
  check_dead(pool), check_dead(sibling);
  CHECK_EQ(provider_get_last_failed(), mock->provider);
  void *direct;
  CHECK_FAILS(provider_alloc(mock->provider, PAGE, 0, &direct), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(mock->calls[MOCK_ALLOC], calls + 1);
  check_sound(unrelated);
}

TEST(any_callback_can_be_the_fatal_one) {
  FOR_EACH(operation, MOCK_FREE, MOCK_COMMIT, MOCK_PURGE, MOCK_COPY, MOCK_FILL) {
    mock_t *mock = new_mock(.commit = true, .purge = true, .copy = true, .fill = true);
    pool_t *pool = new_pool(mock->provider);
    warm(pool);
    mock_fail(mock, operation, PROVIDER_ERROR_FATAL, 1);
    void *block = pool_calloc(pool, 1, 100);
    if (block && (block = pool_realloc(pool, block, 40 * MIB))) pool_free(pool, block);
    pool_trim(pool, 0);
    CHECK_DEAD(pool_malloc(pool, 48));
    CHECK_OK(pool_destroy(pool));
    CHECK_EQ(mock->allocations, 0);
  }
}

static pthread_barrier_t step;

static void *warm_then_check(void *pool) {
  warm(pool);
  pthread_barrier_wait(&step);
  pthread_barrier_wait(&step);
  check_dead(pool);
  return NULL;
}

TEST(other_threads_caches_are_refused_too) {
  mock_t *mock = new_mock(.host = true);
  pool_t *pool = new_pool(mock->provider);
  pthread_t thread;
  pthread_barrier_init(&step, NULL, 2);
  CHECK_EQ(pthread_create(&thread, NULL, warm_then_check, pool), 0);
  pthread_barrier_wait(&step);
  lose(mock->provider);
  pthread_barrier_wait(&step);
  CHECK_EQ(pthread_join(thread, NULL), 0);
  on_new_thread(check_dead, pool);
}

TEST(a_dead_pool_can_be_wound_up_but_not_revived) {
  mock_t *mock = new_mock(.host = true);
  pool_t *pool = new_pool(mock->provider);
  blocks_t small = allocate_many(pool, 500, 48), large = allocate_many(pool, 3, MIB);
  void *last = BLOCK(pool_malloc(pool, 48));
  lose(mock->provider);
  CHECK_DEAD(pool_realloc(pool, last, 5000));
  free_all(pool, small), free_all(pool, large);
  check_dead(pool);
  CHECK_EQ(stats_of(pool).live_blocks, 1);
  CHECK_OK(pool_free(pool, last));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(mock->allocations, 0);
  check_dead(pool);
  CHECK_OK(pool_reset(pool));
  check_dead(pool);
  CHECK_OK(pool_destroy(pool));
  CHECK_OK(provider_destroy(mock->provider));
  CHECK_EQ(mock->calls[MOCK_DESTROY], 1);
  // This may reuse the dead one's records.
  check_sound(new_pool(new_mock()->provider));
}

TEST(growing_a_block_in_place_is_refused_too) {
  mock_t *mock = new_mock(.host = true);
  pool_t *pool = new_pool(mock->provider, .chunk_size = 8 * MIB);
  void *block = BLOCK(pool_malloc(pool, MIB));
  lose(mock->provider);
  CHECK_DEAD(pool_realloc(pool, block, 2 * MIB));
}

TEST(shrinking_still_never_fails) {
  mock_t *mock = new_mock(.host = true);
  pool_t *pool = new_pool(mock->provider);
  void *small = BLOCK(pool_malloc(pool, 3000)), *large = BLOCK(pool_malloc(pool, MIB));
  lose(mock->provider);
  CHECK_EQ(pool_realloc(pool, small, 16), small);
  CHECK_EQ(pool_realloc(pool, large, 16), large);
}

TEST(death_reaches_wrappers_and_nested_pools) {
  mock_t *mock = new_mock(.host = true);
  pool_t *child = new_pool(new_lender(new_pool(mock->provider)));
  pool_t *pools[] = {new_pool(new_lender(child)), child,
                     new_pool(new_faulty(mock->provider, .fail_at = SIZE_MAX)),
                     new_pool(new_chain(mock->provider, new_mock(.host = true)->provider))};
  for (size_t i = 0; i < COUNT(pools); i++) warm(pools[i]);
  mock_fail(mock, MOCK_ALLOC, PROVIDER_ERROR_FATAL, 1);
  CHECK_DEAD(pool_malloc(pools[0], 40 * MIB));
  for (size_t i = 0; i < COUNT(pools); i++) check_dead(pools[i]);
  for (size_t i = 0; i < COUNT(pools); i++) CHECK_OK(pool_destroy(pools[i]));
}

TEST(a_wrappers_death_spares_what_it_wraps) {
  pool_t *parent = new_pool(NULL);
  provider_t *wrappers[] = {new_lender(parent), new_faulty(NULL, .fail_at = SIZE_MAX)};
  for (size_t i = 0; i < COUNT(wrappers); i++) {
    pool_t *pool = new_pool(wrappers[i]);
    warm(pool);
    lose(wrappers[i]);
    check_dead(pool);
    check_sound(parent);
  }
}

TEST(a_chain_passes_over_a_dead_link_that_it_has_nothing_from) {
  mock_t *device = new_mock(), *spare = new_mock();
  pool_t *pool = new_pool(new_chain(device->provider, spare->provider));
  mock_fail(device, MOCK_ALLOC, PROVIDER_ERROR_FATAL, 1);
  check_sound(pool);
  BLOCK(pool_malloc(pool, 40 * MIB));
  CHECK_EQ(device->calls[MOCK_ALLOC], 1);
}

TEST(a_chain_outlives_a_last_link_that_dies_unused) {
  mock_t *first = new_mock(.capacity = 4 * MIB), *last = new_mock();
  pool_t *pool = new_pool(new_chain(first->provider, last->provider));
  mock_fail(last, MOCK_ALLOC, PROVIDER_ERROR_FATAL, 1);
  CHECK_DEAD(pool_malloc(pool, 40 * MIB));
  check_sound(pool);
}

TEST(dead_metadata_halts_the_pool) {
  mock_t *metadata = new_mock(.host = true), *data = new_mock(.host = true);
  pool_t *pool = new_pool(data->provider, .metadata_provider = metadata->provider);
  warm(pool);
  lose(metadata->provider);
  check_dead(pool);
  CHECK_EQ(provider_get_last_failed(), metadata->provider);
  check_sound(new_pool(data->provider));
  CHECK_OK(pool_destroy(pool));
  CHECK_EQ(metadata->allocations, 0);
}

TEST(only_the_first_error_is_kept_and_later_pools_get_it) {
  mock_t *mock = new_mock(.host = true);
  lose(mock->provider);
  CHECK_EQ(exception_get_code(), POOL_SUCCESS);
  CHECK_OK(provider_set_fatal_error(mock->provider, 1, "an afterthought"));
  check_dead(new_pool(mock->provider));
}

TEST(the_default_provider_cannot_be_killed) {
  pool_t *pool = new_pool(NULL);
  provider_t *provider;
  CHECK_OK(pool_get_provider(pool, &provider));
  CHECK_FAILS(provider_set_fatal_error(provider, 1, "lost"), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(provider_set_fatal_error(NULL, 1, "lost"), POOL_ERROR_INVALID_ARGUMENT);
  check_sound(pool);
}
