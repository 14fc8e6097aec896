// The TRIX provider against a mock of its driver, which also checks every ioctl's number and layout.
#include <linux/dma-buf.h>

#include "support/fixtures.h"
#include "support/trix_driver.h"

#define CHECK_LOG(wanted) CHECK_TEXT(trix_driver_take_log(), wanted)

static provider_t *provider;

static pool_t *trix_pool(uint64_t flags) {
  seam_install(trix_driver_answer);
  provider_dma_options_t options = {.struct_size = sizeof options, .flags = flags};
  CHECK_OK(provider_create_trix(&options, &provider));
  return new_pool(provider);
}

TEST(opens_the_first_npu_unless_told_otherwise) {
  trix_pool(0);
  CHECK_TEXT(trix_driver.path, "/dev/triv2-0");
  provider_dma_options_t options = {.struct_size = sizeof options, .device = "/dev/triv2-3"};
  CHECK_OK(provider_create_trix(&options, &provider));
  CHECK_TEXT(trix_driver.path, "/dev/triv2-3");
  CHECK_LOG("");
}

TEST(a_missing_device_is_named_with_the_way_out) {
  provider_dma_options_t options = {.struct_size = sizeof options, .device = "/no/such/npu"};
  CHECK_FAILS(provider_create_trix(&options, &provider), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(last_failure().native_code, ENOENT);
  CHECK_CONTAINS(exception_get_what(), "/no/such/npu");
  CHECK_CONTAINS(exception_get_what(), "trinity driver");
}

TEST(alloc_gets_the_type_and_size_and_returns_the_descriptor) {
  FOR_EACH(flags, 0, PROVIDER_FLAG_CONTIGUOUS) {
    char *block = BLOCK(pool_malloc(trix_pool(flags), 5000)), bytes[5000];
    CHECK_LOG("ALLOC mmap");
    CHECK_EQ(trix_driver.last.type, flags ? TRIX_CONTIGUOUS : TRIX_IOMMU);
    CHECK_EQ(trix_driver.last.size, info_of(block).chunk_size);
    int fd;
    uint64_t offset;
    CHECK_OK(pool_get_descriptor(block, &fd, &offset));
    CHECK_EQ(fd, trix_driver.last.fd);
    paint(block, sizeof bytes, 1);
    CHECK_EQ(pread(fd, bytes, sizeof bytes, offset), sizeof bytes);
    CHECK(is_painted(bytes, sizeof bytes, 1));
  }
}

TEST(every_way_of_releasing_unmaps_then_deallocates_then_closes) {
  pool_t *pool = trix_pool(PROVIDER_FLAG_CHUNK_PER_BLOCK);
  const char *life = "ALLOC mmap munmap DEALLOC close";
  CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 1))));
  CHECK_LOG(life);
  BLOCK(pool_malloc(pool, 1));
  CHECK_OK(pool_reset(pool));
  CHECK_LOG(life);
  BLOCK(pool_malloc(pool, 1));
  CHECK_OK(pool_destroy(pool));
  CHECK_LOG(life);
  void *direct;
  CHECK_OK(provider_alloc(provider, 1, 0, &direct));
  CHECK_OK(provider_destroy(provider));
  CHECK_LOG(life);

  pool = trix_pool(0);
  CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 1))));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_LOG(life);
}

TEST(a_failed_dealloc_is_reported_and_still_closes) {
  pool_t *pool = trix_pool(PROVIDER_FLAG_CHUNK_PER_BLOCK);
  void *block = BLOCK(pool_malloc(pool, 1));
  trix_driver.dealloc_errno = EBUSY;
  CHECK_FAILS(pool_free(pool, block), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "DEALLOC");
  CHECK_EQ(last_failure().native_code, EBUSY);
  CHECK_EQ(trix_driver.buffers, 0);
}

TEST(scarce_contiguous_memory_is_asked_for_in_smaller_pieces) {
  pool_t *pool = trix_pool(PROVIDER_FLAG_CONTIGUOUS);
  trix_driver.largest = 256 * KIB;
  BLOCK(pool_malloc(pool, 200 * KIB));
  CHECK_NO_BLOCK(pool_malloc(pool, MIB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_CONTAINS(exception_get_what(), "HWMEM_ALLOC");
  CHECK_EQ(last_failure().native_code, ENOMEM);
}

TEST(cpu_access_syncs_the_blocks_own_buffer_in_the_direction_given) {
  pool_t *pool = trix_pool(PROVIDER_FLAG_CHUNK_PER_BLOCK);
  char *block = BLOCK(pool_malloc(pool, 100));
  int fd = trix_driver.last.fd;
  BLOCK(pool_malloc(pool, 100));
  trix_driver_take_log();
  FOR_EACH(access, POOL_ACCESS_READ, POOL_ACCESS_WRITE, POOL_ACCESS_READ | POOL_ACCESS_WRITE) {
    CHECK_OK(pool_begin_cpu_access(block + 50, access));
    CHECK_OK(pool_end_cpu_access(block, access));
    CHECK_EQ(trix_driver.synced_fd, fd);
  }
  CHECK_LOG("start(r) end(r) start(w) end(w) start(rw) end(rw)");
  FOR_EACH(access, 0, 4) CHECK_FAILS(pool_begin_cpu_access(block, access), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_begin_cpu_access(&fd, POOL_ACCESS_READ), POOL_ERROR_INVALID_POINTER);
  CHECK_LOG("");
}

TEST(a_sync_is_retried_only_on_eintr_and_eagain) {
  void *block = BLOCK(pool_malloc(trix_pool(0), 100));
  trix_driver_take_log();
  memcpy(trix_driver.sync_errnos, (int[]){EINTR, EAGAIN, EINTR}, 3 * sizeof(int));
  CHECK_OK(pool_begin_cpu_access(block, POOL_ACCESS_READ));
  CHECK_LOG("start(r) start(r) start(r) start(r)");
  CHECK_EQ(exception_get_code(), POOL_SUCCESS);
  memcpy(trix_driver.sync_errnos, (int[]){EAGAIN, EIO}, 2 * sizeof(int));
  CHECK_FAILS(pool_end_cpu_access(block, POOL_ACCESS_READ), POOL_ERROR_IO);
  CHECK_LOG("end(r) end(r)");
  CHECK_CONTAINS(exception_get_what(), "DMA_BUF_IOCTL_SYNC");
  CHECK_EQ(last_failure().native_code, EIO);
}

static void check_cleared_inside_the_bracket(uint64_t flags) {
  char first;
  CHECK_EQ(pread(trix_driver.synced_fd, &first, 1, 0), 1);
  CHECK_EQ(first == 0, (flags & DMA_BUF_SYNC_END) != 0);
}

TEST(the_pools_own_writes_are_bracketed) {
  pool_t *pool = trix_pool(PROVIDER_FLAG_CHUNK_PER_BLOCK);
  trix_driver.on_sync = check_cleared_inside_the_bracket;
  void *block = BLOCK(pool_calloc(pool, 1, 100));
  trix_driver.on_sync = NULL;
  CHECK_LOG("ALLOC mmap start(w) end(w)");
  BLOCK(pool_realloc(pool, block, MIB));
  CHECK_LOG("ALLOC mmap start(r) start(w) end(w) end(r) munmap DEALLOC close");
}

TEST(a_copy_that_cannot_start_ends_what_it_began) {
  pool_t *pool = trix_pool(PROVIDER_FLAG_CHUNK_PER_BLOCK);
  void *block = BLOCK(pool_malloc(pool, 100));
  paint(block, 100, 1);
  trix_driver.sync_errnos[1] = EIO;
  CHECK_NO_BLOCK(pool_realloc(pool, block, MIB), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(trix_driver_take_log(), "start(r) start(w) end(r) munmap DEALLOC close");
  CHECK(is_painted(block, 100, 1));
}

TEST(buffers_are_synced_through_wrappers_and_nested_pools) {
  pool_t *parent = trix_pool(0);
  provider_t *wrappers[3];
  provider_faulty_options_t never = {.struct_size = sizeof never, .fail_at = SIZE_MAX};
  CHECK_OK(provider_create_faulty(provider, &never, &wrappers[0]));
  CHECK_OK(provider_create_fallback(&provider, 1, NULL, &wrappers[1]));
  CHECK_OK(provider_create_from_pool(parent, NULL, &wrappers[2]));
  FOR_EACH(i, 0, 1, 2) {
    void *block = BLOCK(pool_calloc(new_pool(wrappers[i]), 1, 100));
    CHECK_OK(pool_begin_cpu_access(block, POOL_ACCESS_READ));
    CHECK_LOG("ALLOC mmap start(w) end(w) start(r)");
  }
}

// An allocator of the caller's own needs the brackets as much as a pool does.
TEST(what_provider_alloc_gave_can_be_synced) {
  trix_pool(0);
  void *direct;
  CHECK_OK(provider_alloc(provider, PAGE, 0, &direct));
  CHECK_OK(pool_begin_cpu_access(direct, POOL_ACCESS_WRITE));
  CHECK_LOG("ALLOC mmap start(w)");
}
