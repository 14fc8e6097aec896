// memfds and POSIX names.
#include <fcntl.h>
#include <sys/stat.h>

#include "support/fixtures.h"

static bool exists(const char *name) {
  int fd = shm_open(name, O_RDONLY, 0);
  return fd >= 0 && close(fd) == 0;
}

TEST(a_name_is_visible_to_others_until_the_provider_and_its_pools_are_gone) {
  char *name = text("/libpool-test-%d", getpid());
  provider_t *provider, *second;
  CHECK_OK(provider_create_shared_memory(name, NULL, &provider));
  pool_t *pool = new_pool(provider);
  CHECK_FAILS(provider_create_shared_memory(name, NULL, &second), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_OK(provider_destroy(provider));

  char *block = strcpy(BLOCK(pool_malloc(pool, 100)), "hello"), seen[6];
  int fd;
  uint64_t offset;
  CHECK_OK(pool_get_descriptor(block, &fd, &offset));
  CHECK_EQ(pread(shm_open(name, O_RDONLY, 0), seen, sizeof seen, offset), sizeof seen);
  CHECK_TEXT(seen, "hello");
  CHECK_OK(pool_destroy(pool));
  CHECK(!exists(name));
}

TEST(somebody_elses_object_is_neither_overwritten_unasked_nor_unlinked) {
  char *name = text("/libpool-test-%d", getpid());
  CHECK_EQ(write(shm_open(name, O_RDWR | O_CREAT, 0600), "x", 1), 1);
  provider_t *provider;
  provider_file_options_t overwrite = {.struct_size = sizeof overwrite,
                                       .flags = PROVIDER_FLAG_OVERWRITE};
  CHECK_FAILS(provider_create_shared_memory(name, NULL, &provider), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_OK(provider_create_shared_memory(name, &overwrite, &provider));
  CHECK_OK(provider_destroy(provider));
  CHECK_EQ(shm_unlink(name), 0);
}

TEST(a_memfd_cannot_be_shrunk_and_gives_its_pages_back) {
  provider_t *provider;
  CHECK_OK(provider_create_shared_memory(NULL, NULL, &provider));
  pool_t *pool = new_pool(provider);
  void *block = BLOCK(pool_malloc(pool, 8 * MIB));
  int fd;
  uint64_t offset;
  struct stat status;
  CHECK_OK(pool_get_descriptor(block, &fd, &offset));
  CHECK(ftruncate(fd, 0) == -1 && errno == EPERM);
  CHECK(fstat(fd, &status) == 0 && status.st_blocks > 0);
  CHECK_OK(pool_destroy(pool));
  CHECK(fstat(fd, &status) == 0 && status.st_blocks == 0);
}

TEST(more_than_the_machine_has_is_refused_at_once) {
  provider_t *provider;
  CHECK_OK(provider_create_shared_memory(NULL, NULL, &provider));
  CHECK_NO_BLOCK(pool_malloc(new_pool(provider), (size_t)1 << 45), POOL_ERROR_OUT_OF_MEMORY);
}

static void expect_refusal(void *pool) {
  CHECK_NO_BLOCK(pool_malloc(pool, 100), POOL_ERROR_INVALID_STATE);
  CHECK_FAILS(pool_destroy(pool), POOL_ERROR_INVALID_STATE);
}

TEST(a_forked_child_is_kept_off_it) {
  provider_t *provider;
  CHECK_OK(provider_create_shared_memory(NULL, NULL, &provider));
  pool_t *pool = new_pool(provider);
  char *block = strcpy(BLOCK(pool_malloc(pool, 100)), "hello");
  in_child(expect_refusal, pool);
  CHECK_TEXT(block, "hello");
  check_sound(pool);
}
