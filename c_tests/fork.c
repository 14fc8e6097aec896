// What the child of a fork may do with its parent's pools.
#include <stdatomic.h>

#include "support/fixtures.h"

static mock_t *mock;
static provider_t *provider;
static pool_t *pool;
static void *small, *large, *direct;

static void fill_pool(void) {
  pool = new_pool(provider);
  paint(small = BLOCK(pool_malloc(pool, 64)), 64, 1);
  paint(large = BLOCK(pool_malloc(pool, MIB)), MIB, 2);
  CHECK_OK(provider_alloc(provider, PAGE, 0, &direct));
}

static void check_parent_is_unharmed(void) {
  CHECK(is_painted(small, 64, 1) && is_painted(large, MIB, 2));
  CHECK_EQ(stats_of(pool).live_blocks, 2);
  check_sound(pool);
}

static void use_sound_pool(void *pool) { check_sound(pool); }

static void use_and_destroy(void *unused) {
  (void)unused;
  CHECK(is_painted(small, 64, 1) && is_painted(large, MIB, 2));
  CHECK_OK(pool_free(pool, memset(small, 0, 64)));
  CHECK_FAILS(pool_free(pool, small), POOL_ERROR_DOUBLE_FREE);
  CHECK_OK(pool_free(NULL, memset(large, 0, MIB)));
  check_sound(pool);
  // qemu-user 7.2 aborts if the child of a process with threads starts one.
  if (!is_emulated()) on_new_thread(use_sound_pool, pool);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_OK(pool_destroy(pool));
  CHECK_OK(provider_destroy(provider));
}

TEST(a_private_pool_is_the_childs_own_copy) {
  CHECK_OK(provider_create_os(NULL, &provider));
  fill_pool();
  run_then_sleep(use_sound_pool, pool);
  in_child(use_and_destroy, NULL);
  check_parent_is_unharmed();
}

#define CHECK_REFUSED(call) CHECK_FAILS(call, POOL_ERROR_INVALID_STATE)

static void check_everything_is_refused(void *unused) {
  (void)unused;
  mock_t before = *mock;
  FOR_EACH(size, 64, MIB) {
    void *block = size == 64 ? small : large;
    size_t usable;
    pool_block_info_t info = {.struct_size = sizeof info};
    CHECK_NO_BLOCK(pool_malloc(pool, size), POOL_ERROR_INVALID_STATE);
    CHECK_NO_BLOCK(pool_calloc(pool, 1, size), POOL_ERROR_INVALID_STATE);
    CHECK_NO_BLOCK(pool_aligned_malloc(pool, size, 64), POOL_ERROR_INVALID_STATE);
    CHECK_NO_BLOCK(pool_realloc(pool, block, size), POOL_ERROR_INVALID_STATE);
    CHECK_REFUSED(pool_free(pool, block));
    CHECK_REFUSED(pool_free(NULL, block));
    CHECK_REFUSED(pool_get_usable_size(pool, block, &usable));
    CHECK_REFUSED(pool_get_block_info(block, &info));
  }
  pool_t *another;
  CHECK_REFUSED(pool_get_stats(pool, &(pool_stats_t){.struct_size = sizeof(pool_stats_t)}));
  CHECK_REFUSED(pool_trim(pool, 0));
  CHECK_REFUSED(pool_reset(pool));
  CHECK_REFUSED(pool_set_limit(pool, 1));
  CHECK_REFUSED(pool_destroy(pool));
  CHECK_REFUSED(pool_create(provider, NULL, &another));
  CHECK_REFUSED(provider_free(provider, direct, PAGE));
  CHECK_REFUSED(provider_alloc(provider, PAGE, 0, &direct));
  CHECK_CONTAINS(exception_get_what(), "fork");
  provider_destroy(provider);
  CHECK_EQ(memcmp(mock->calls, before.calls, sizeof before.calls), 0);
  check_sound(new_pool(new_mock(.flags = PROVIDER_FLAG_SHARED)->provider));
}

TEST(a_shared_provider_and_its_pools_are_refused_in_the_child) {
  mock = new_mock(.host = true, .flags = PROVIDER_FLAG_SHARED, .purge = true);
  provider = mock->provider;
  fill_pool();
  in_child(check_everything_is_refused, NULL);
  check_parent_is_unharmed();
}

TEST(so_is_a_shared_buffer) {
  mock = new_mock();
  void *buffer = mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  provider = new_fixed(buffer, 16 * MIB, .flags = PROVIDER_FLAG_SHARED);
  fill_pool();
  in_child(check_everything_is_refused, NULL);
  check_parent_is_unharmed();
}

static void allocate_inherited(void *unused) {
  (void)unused;
  CHECK_NO_BLOCK(pool_calloc(pool, 1, 64), POOL_ERROR_INVALID_STATE);
}

TEST(so_is_a_shared_pool_whose_providers_handle_is_gone) {
  provider = new_mock(.host = true, .flags = PROVIDER_FLAG_SHARED)->provider;
  fill_pool();
  CHECK_OK(provider_destroy(provider));
  in_child(allocate_inherited, NULL);
}

static void destroy_unused_provider(void *unused) {
  (void)unused;
  CHECK_REFUSED(provider_destroy(mock->provider));
  CHECK_EQ(mock->calls[MOCK_DESTROY], 0);
}

// Its destroy would close a device, or unlink a file, that the parent is still using.
TEST(a_child_cannot_run_a_shared_providers_destroy) {
  mock = new_mock(.flags = PROVIDER_FLAG_SHARED);
  in_child(destroy_unused_provider, NULL);
}

static atomic_bool is_done_freeing;

static void *free_large_blocks(void *unused) {
  while (!is_done_freeing) CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 400 * KIB))));
  return unused;
}

static void reset_and_count(void *unused) {
  (void)unused;
  CHECK_OK(pool_reset(pool));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(stats_of(pool).pending_bytes, 0);
}

TEST(a_reset_in_the_child_ends_a_free_that_the_fork_cut_short) {
  FOR_EACH(is_debug, false, true) {
    pool = new_pool(NULL, .flags = is_debug ? POOL_FLAG_DEBUG : 0);
    if (!is_debug) CHECK_OK(pool_start_profile(pool, 1000));
    pthread_t thread;
    is_done_freeing = false;
    CHECK_EQ(pthread_create(&thread, NULL, free_large_blocks, NULL), 0);
    for (int i = 0; i < (is_emulated() ? 5 : 200); i++) in_child(reset_and_count, NULL);
    is_done_freeing = true;
    CHECK_EQ(pthread_join(thread, NULL), 0);
  }
}
