// Files and DAX. The variables that name a small disk and DAX storage are set by the test VM.
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "support/fixtures.h"

#define OPTIONS(...) \
  (&(provider_file_options_t){.struct_size = sizeof(provider_file_options_t), __VA_ARGS__})

static const char *require_variable(const char *name) {
  if (!getenv(name)) skip(text("%s is not set.", name));
  return getenv(name);
}

static int unnamed_file_in(const char *folder) {
  int fd = open(folder, O_TMPFILE | O_RDWR, 0600);
  CHECK(fd >= 0);
  return fd;
}

static int file_holding(size_t size) {
  int fd = fileno(tmpfile());
  char *contents = malloc(size);
  paint(contents, size, 1);
  CHECK_EQ(write(fd, contents, size), size);
  return fd;
}

static pool_t *file_pool(int fd, const provider_file_options_t *options) {
  provider_t *provider;
  CHECK_OK(provider_create_file_fd(fd, options, &provider));
  pool_t *pool = new_pool(provider);
  CHECK_OK(provider_destroy(provider));
  return pool;
}

static bool file_is_painted(int fd, uint64_t offset, size_t size, unsigned seed) {
  char *contents = malloc(size);
  return pread(fd, contents, size, offset) == (ssize_t)size && is_painted(contents, size, seed);
}

static size_t bytes_on_disk(int fd) {
  struct stat status;
  CHECK_EQ(fstat(fd, &status), 0);
  return status.st_blocks * 512;
}

static uint64_t offset_of(const void *block) {
  int fd;
  uint64_t offset;
  CHECK_OK(pool_get_descriptor(block, &fd, &offset));
  return offset;
}

TEST(a_path_is_created_for_its_owner_and_keeps_what_was_written) {
  char *path = text("/tmp/pool %d \"%%s\n\xff", getpid());
  provider_t *provider;
  CHECK_OK(provider_create_file(path, NULL, &provider));
  pool_t *pool = new_pool(provider);
  void *block = BLOCK(pool_malloc(pool, 5000));
  uint64_t offset = offset_of(block);
  paint(block, 5000, 2);
  CHECK_OK(pool_destroy(pool));
  CHECK_OK(provider_destroy(provider));

  pool_result_t again = provider_create_file(path, NULL, &provider);
  int fd = open(path, O_RDONLY);
  CHECK_EQ(unlink(path), 0);
  CHECK_EQ(again, POOL_ERROR_INVALID_ARGUMENT);
  CHECK_CONTAINS(exception_get_what(), "\\\"%s\\n\\xff\": it already holds");
  struct stat status;
  CHECK(fstat(fd, &status) == 0 && (status.st_mode & 0777) == 0600);
  CHECK(file_is_painted(fd, offset, 5000, 2));
}

TEST(contents_are_overwritten_only_on_request) {
  int fd = file_holding(MIB);
  provider_t *provider;
  CHECK_FAILS(provider_create_file_fd(fd, NULL, &provider), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_CONTAINS(exception_get_what(), "PROVIDER_FLAG_OVERWRITE");
  CHECK(file_is_painted(fd, 0, MIB, 1));

  pool_t *pool = file_pool(fd, OPTIONS(.flags = PROVIDER_FLAG_OVERWRITE));
  void *block = BLOCK(pool_calloc(pool, 1, 2 * MIB));
  CHECK(offset_of(block) == 0 && is_filled(block, 2 * MIB, 0));
}

TEST(a_private_mapping_leaves_the_contents_alone_even_if_read_only) {
  int fd = file_holding(MIB), read_only = open(text("/proc/self/fd/%d", fd), O_RDONLY);
  FOR_EACH(descriptor, fd, read_only) {
    pool_t *pool = file_pool(descriptor, OPTIONS(.flags = PROVIDER_FLAG_PRIVATE));
    void *block = BLOCK(pool_calloc(pool, 1, MIB));
    CHECK(is_filled(block, MIB, 0));
    CHECK_NO_BLOCK(pool_malloc(pool, 1), POOL_ERROR_OUT_OF_MEMORY);
    CHECK_OK(pool_free(pool, block));
    CHECK_OK(pool_trim(pool, 0));
    CHECK_OK(pool_destroy(pool));
    CHECK(file_is_painted(fd, 0, MIB, 1) && lseek(fd, 0, SEEK_END) == MIB);
  }
}

TEST(trim_gives_disk_space_back_and_spares_live_blocks) {
  FOR_EACH(flags, PROVIDER_FLAG_SHARED, PROVIDER_FLAG_PRIVATE) {
    int fd = fileno(tmpfile());
    pool_t *pool = file_pool(fd, OPTIONS(.flags = flags));
    void *large = BLOCK(pool_malloc(pool, 16 * MIB)), *kept = BLOCK(pool_malloc(pool, MIB));
    paint(kept, MIB, 3);
    CHECK_GE(bytes_on_disk(fd), 17 * MIB);
    CHECK_OK(pool_free(pool, large));
    CHECK_OK(pool_trim(pool, 0));
    CHECK_LT(bytes_on_disk(fd), 2 * MIB);
    CHECK(is_painted(kept, MIB, 3));
  }
}

static blocks_t fill_disk(pool_t *pool) {
  blocks_t blocks = exhaust(pool, MIB);
  CHECK(exception_get_code() == POOL_ERROR_OUT_OF_MEMORY && last_failure().native_code == ENOSPC);
  CHECK_CONTAINS(exception_get_what(), "fallocate: No space left on device (errno 28); free some");
  for (size_t i = 0; i < blocks.count; i++) memset(blocks.at[i], 1, MIB);
  return blocks;
}

TEST(a_full_disk_is_an_error_and_not_a_sigbus_also_after_a_trim) {
  const char *disk = require_variable("POOL_TEST_SMALL_DISK");
  pool_t *pool = file_pool(unnamed_file_in(disk), NULL);
  void *anchor = BLOCK(pool_malloc(pool, 300 * KIB));
  blocks_t blocks = fill_disk(pool);
  CHECK_GT(blocks.count, 16);
  free_all(pool, blocks);
  CHECK_OK(pool_trim(pool, 0));

  CHECK_EQ(fallocate(unnamed_file_in(disk), 0, 0, 12 * MIB), 0);
  CHECK_LE(fill_disk(pool).count, blocks.count - 11);
  CHECK_OK(pool_free(pool, anchor));
}

TEST(the_size_option_and_the_file_size_limit_bound_the_file) {
  int fd = fileno(tmpfile());
  CHECK_EQ(exhaust(file_pool(fd, OPTIONS(.size = 8 * MIB)), MIB).count, 8);
  CHECK_EQ(lseek(fd, 0, SEEK_END), 8 * MIB);

  struct rlimit limit = {MIB, MIB};
  CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  CHECK_NO_BLOCK(pool_malloc(file_pool(fileno(tmpfile()), NULL), 2 * MIB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(last_failure().native_code, EFBIG);
  CHECK_CONTAINS(exception_get_what(), "ulimit -f");
}

TEST(what_cannot_be_mapped_is_refused_with_the_cause) {
  provider_t *provider;
  int ends[2];
  CHECK_EQ(pipe(ends), 0);
  CHECK_FAILS(provider_create_file("/tmp", NULL, &provider), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "\"/tmp\": open: Is a directory (errno 21)");
  CHECK_FAILS(provider_create_file("/no/such/file", NULL, &provider), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(last_failure().native_code, ENOENT);
  CHECK_FAILS(provider_create_file("/dev/zero", NULL, &provider), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "DAX devices");
  CHECK_FAILS(provider_create_file_fd(ends[0], NULL, &provider), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(provider_create_file_fd(-1, NULL, &provider), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(last_failure().native_code, EBADF);
  int read_only = open(text("/proc/self/fd/%d", fileno(tmpfile())), O_RDONLY);
  CHECK_FAILS(provider_create_file_fd(read_only, NULL, &provider), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "for reading and writing");
}

TEST(map_sync_needs_dax_and_a_refusal_leaves_no_file) {
  provider_t *provider;
  char *path = text("%s/pool", require_variable("POOL_TEST_SMALL_DISK"));
  CHECK_FAILS(provider_create_file(path, OPTIONS(.flags = PROVIDER_FLAG_SYNC), &provider),
              POOL_ERROR_NOT_SUPPORTED);
  CHECK_CONTAINS(exception_get_what(), "-o dax");
  CHECK_EQ(access(path, F_OK), -1);
}

static void check_synchronous(pool_t *pool) {
  check_sound(pool);
  void *block = BLOCK(pool_calloc(pool, 3, MIB));
  CHECK(is_filled(block, 3 * MIB, 0));
  paint(block, 3 * MIB, 4);

  int fd;
  pool_handle_t handle;
  void *opened;
  CHECK_OK(pool_export_block(block, &fd, &handle));
  CHECK_OK(pool_open_block(fd, &handle, sizeof handle, 0, &opened, NULL));
  CHECK(opened != block && is_painted(opened, 3 * MIB, 4));

  char line[512];
  bool has_flag = false;
  for (FILE *smaps = fopen("/proc/self/smaps", "r"); fgets(line, sizeof line, smaps);)
    has_flag |= !strncmp(line, "VmFlags:", 8) && strstr(line, " sf");
  CHECK(has_flag);
  CHECK_OK(pool_destroy(pool));
}

TEST(a_dax_file_is_mapped_synchronously) {
  int fd = unnamed_file_in(require_variable("POOL_TEST_DAX_FOLDER"));
  check_synchronous(file_pool(fd, OPTIONS(.flags = PROVIDER_FLAG_SYNC)));
}

TEST(a_dax_device_is_used_only_on_request_and_only_to_its_end) {
  int fd = open(require_variable("POOL_TEST_DAX_DEVICE"), O_RDWR);
  provider_t *provider;
  CHECK_FAILS(provider_create_file_fd(fd, NULL, &provider), POOL_ERROR_INVALID_ARGUMENT);
  provider_file_options_t *options = OPTIONS(.flags = PROVIDER_FLAG_SYNC | PROVIDER_FLAG_OVERWRITE);
  check_synchronous(file_pool(fd, options));

  blocks_t blocks = exhaust(file_pool(fd, options), 2 * MIB);
  CHECK_GT(blocks.count, 32);
  for (size_t i = 0; i < blocks.count; i++) ((char *)blocks.at[i])[2 * MIB - 1] = 1;
}
