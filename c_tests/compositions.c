// Providers on top of pools, descriptors and each other.
#include <fcntl.h>
#include <stdio.h>

#include "support/fixtures.h"

static pool_t *nest_in(pool_t *parent) {
  provider_t *provider;
  CHECK_OK(provider_create_from_pool(parent, NULL, &provider));
  pool_t *child = new_pool(provider);
  CHECK_OK(provider_destroy(provider));
  return child;
}

static pool_t *shared_memory_pool(void) {
  provider_t *provider;
  CHECK_OK(provider_create_shared_memory(NULL, NULL, &provider));
  return new_pool(provider);
}

TEST(two_providers_cannot_share_one_descriptor) {
  int fd = fileno(tmpfile());
  provider_t *first, *second;
  CHECK_OK(provider_create_file_fd(fd, NULL, &first));
  CHECK_FAILS(provider_create_file_fd(fd, NULL, &second), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "another provider is using the file");
  CHECK_OK(provider_destroy(first));
  CHECK_OK(provider_create_file_fd(fd, NULL, &second));
}

TEST(a_parent_refuses_a_childs_block_at_the_start_of_a_chunk) {
  pool_t *parent = new_pool(NULL), *child = nest_in(parent);
  void *block = BLOCK(pool_malloc(child, 100));
  CHECK_EQ(info_of(block).chunk, block);
  CHECK_FAILS(pool_free(parent, block), POOL_ERROR_INVALID_POINTER);
  CHECK_NO_BLOCK(pool_realloc(parent, block, MIB), POOL_ERROR_INVALID_POINTER);
  CHECK_EQ(stats_of(parent).live_blocks, 1);
  CHECK_OK(pool_free(child, block));
}

TEST(a_childs_freed_block_is_not_taken_for_the_chunk_around_it) {
  pool_t *child = nest_in(shared_memory_pool());
  void *block = BLOCK(pool_malloc(child, 100));
  CHECK_OK(pool_free(child, block));
  pool_handle_t handle;
  CHECK_FAILS(pool_export_block(block, NULL, &handle), POOL_ERROR_INVALID_POINTER);
}

TEST(an_exported_block_outlives_the_nested_pool_that_it_was_in) {
  pool_t *parent = shared_memory_pool(), *child = nest_in(parent);
  char *block = BLOCK(pool_malloc(child, 32 * MIB));
  *block = 7;
  int fd;
  pool_handle_t handle;
  void *opened;
  CHECK_OK(pool_export_block(block, &fd, &handle));
  CHECK_OK(pool_open_block(fd, &handle, sizeof handle, 0, &opened, NULL));
  CHECK_OK(pool_destroy(child));
  CHECK_OK(pool_destroy(parent));
  CHECK_EQ(*(char *)opened, 7);
}

static bool count_and_give_up(void *calls, pool_t *pool, size_t size, pool_result_t reason) {
  (void)pool, (void)size, (void)reason;
  ++*(size_t *)calls;
  return false;
}

TEST(a_refusal_asks_the_outermost_pressure_callback_once) {
  size_t calls = 0;
  pool_t *pool = new_pool(NULL, .limit = MIB, .user = &calls, .on_pressure = count_and_give_up);
  BLOCK(pool_malloc(pool, MIB));
  for (int depth = 0; depth < 5; depth++) pool = nest_in(pool);
  CHECK_NO_BLOCK(pool_malloc(pool, 1000), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_EQ(calls, 1);
}

TEST(a_chain_falls_back_once_it_has_given_up_a_dead_links_memory) {
  provider_t *links[2], *chain;
  provider_faulty_options_t lost = {
      .struct_size = sizeof lost, .fail_at = 2, .result = PROVIDER_ERROR_FATAL};
  CHECK_OK(provider_create_faulty(NULL, &lost, &links[0]));
  CHECK_OK(provider_create_os(NULL, &links[1]));
  CHECK_OK(provider_create_fallback(links, 2, NULL, &chain));
  pool_t *pool = new_pool(chain);
  BLOCK(pool_malloc(pool, 100));
  CHECK_FAILS(pool_destroy(pool), POOL_ERROR_PROVIDER_SPECIFIC);
  check_sound(new_pool(chain));
}

TEST(a_buffer_in_a_dead_providers_block_is_dead_too) {
  provider_t *device;
  CHECK_OK(provider_create_os(NULL, &device));
  pool_t *inner = new_pool(new_fixed(BLOCK(pool_malloc(new_pool(device), MIB)), MIB));
  BLOCK(pool_malloc(inner, 100));
  CHECK_OK(provider_set_fatal_error(device, 700, "lost"));
  CHECK_NO_BLOCK(pool_malloc(inner, 100), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(last_failure().native_code, 700);
}

static void expect_refusal(void *pool) {
  CHECK_NO_BLOCK(pool_malloc(pool, 100), POOL_ERROR_INVALID_STATE);
}

TEST(a_buffer_in_a_shared_block_is_refused_after_fork) {
  in_child(expect_refusal, new_pool(new_fixed(BLOCK(pool_malloc(shared_memory_pool(), MIB)), MIB)));
}

// The kernel places large mappings of some file systems to suit huge pages, not the hint.
TEST(large_aligned_allocations_come_from_any_offset_of_a_file) {
  provider_t *provider;
  void *memory;
  CHECK_OK(provider_create_file_fd(fileno(tmpfile()), NULL, &provider));
  CHECK_OK(provider_alloc(provider, PAGE, 0, &memory));
  FOR_EACH(alignment, 128 * KIB, 512 * KIB, 2 * MIB) {
    CHECK_OK(provider_alloc(provider, 4 * MIB, alignment, &memory));
    CHECK_EQ((uintptr_t)memory % alignment, 0);
  }
}

TEST(a_daemons_closed_standard_descriptors_are_not_reused) {
  close(STDIN_FILENO);
  int fd;
  uint64_t offset;
  CHECK_OK(pool_get_descriptor(BLOCK(pool_malloc(shared_memory_pool(), 1)), &fd, &offset));
  CHECK_GT(fd, STDERR_FILENO);
  CHECK_EQ(fcntl(STDIN_FILENO, F_GETFD), -1);
}
