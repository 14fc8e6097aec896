// The kernel's own dma-buf allocators.
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "support/fixtures.h"

#define OPTIONS(...) \
  (&(provider_dma_options_t){.struct_size = sizeof(provider_dma_options_t), __VA_ARGS__})

enum { HEAP, UDMABUF };

static pool_t *dma_pool(size_t kind, uint64_t flags) {
  const char *device = kind == HEAP ? "/dev/dma_heap/system" : "/dev/udmabuf";
  if (access(device, R_OK | W_OK)) skip(text("%s is absent.", device));
  provider_t *provider;
  CHECK_OK((kind == HEAP ? provider_create_dma_heap : provider_create_udmabuf)(
      OPTIONS(.flags = flags), &provider));
  return new_pool(provider);
}

typedef struct {
  int fd;
  uint64_t offset;
} place_t;

static place_t place_of(const void *address) {
  place_t place;
  struct statfs file_system;
  CHECK_OK(pool_get_descriptor(address, &place.fd, &place.offset));
  CHECK(fstatfs(place.fd, &file_system) == 0 && file_system.f_type == DMA_BUF_MAGIC);
  CHECK_EQ(fcntl(place.fd, F_GETFD), FD_CLOEXEC);
  return place;
}

static void *painted(void *block, size_t size, unsigned seed) {
  CHECK_OK(pool_begin_cpu_access(block, POOL_ACCESS_WRITE));
  paint(block, size, seed);
  CHECK_OK(pool_end_cpu_access(block, POOL_ACCESS_WRITE));
  return block;
}

static bool second_mapping_shows(const void *block, size_t size, unsigned seed) {
  place_t place = place_of(block);
  char *mapping = mmap(NULL, place.offset + size, PROT_READ, MAP_SHARED, place.fd, 0);
  CHECK_NE(mapping, MAP_FAILED);
  return is_painted(mapping + place.offset, size, seed);
}

TEST(a_blocks_bytes_are_at_its_offset_in_its_dma_buf) {
  FOR_EACH(kind, HEAP, UDMABUF) {
    pool_t *pool = dma_pool(kind, 0);
    void *first = BLOCK(pool_malloc(pool, 48));
    FOR_EACH(size, 48, 3000, 100 * KIB, 3 * MIB) {
      char *block = painted(BLOCK(pool_malloc(pool, size)), size, size);
      CHECK_EQ(place_of(block + 7).offset, place_of(block).offset + 7);
      // Trimming must not part a buffer from its pages.
      CHECK_OK(pool_trim(pool, 0));
      CHECK(second_mapping_shows(block, size, size));
    }
    CHECK_EQ(place_of(BLOCK(pool_malloc(pool, 48))).fd, place_of(first).fd);
  }
}

TEST(each_block_can_have_a_dma_buf_of_its_own_at_offset_0) {
  FOR_EACH(kind, HEAP, UDMABUF) {
    pool_t *pool = dma_pool(kind, PROVIDER_FLAG_CHUNK_PER_BLOCK);
    void *small = painted(BLOCK(pool_malloc(pool, 100)), 100, 1);
    void *aligned = BLOCK(pool_aligned_malloc(pool, 5000, MIB));
    CHECK(place_of(small).offset == 0 && place_of(aligned).offset == 0);
    CHECK((uintptr_t)aligned % MIB == 0 && place_of(small).fd != place_of(aligned).fd);

    void *grown = BLOCK(pool_realloc(pool, small, MIB));
    CHECK(place_of(grown).offset == 0 && second_mapping_shows(grown, 100, 1));
    int fd = place_of(grown).fd;
    CHECK_OK(pool_free(pool, grown));
    CHECK_EQ(fcntl(fd, F_GETFD), -1);
  }
}

TEST(too_large_a_udmabuf_names_the_kernels_cap) {
  pool_t *pool = dma_pool(UDMABUF, 0);
  CHECK_NO_BLOCK(pool_malloc(pool, 80 * MIB), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "UDMABUF_CREATE: Invalid argument (errno 22); the kernel caps");
  CHECK_CONTAINS(exception_get_what(), "size_limit_mb");

  provider_t *links[2], *chain;
  CHECK_OK(pool_get_provider(pool, &links[0]));
  CHECK_OK(provider_create_os(NULL, &links[1]));
  CHECK_OK(provider_create_fallback(links, 2, NULL, &chain));
  BLOCK(pool_malloc(new_pool(chain), 80 * MIB));
}

TEST(a_missing_device_is_named_with_what_it_needs) {
  provider_t *provider;
  CHECK_FAILS(provider_create_dma_heap(OPTIONS(.device = "no-such-heap"), &provider),
              POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "\"/dev/dma_heap/no-such-heap\": open: No such file");
  CHECK_FAILS(provider_create_udmabuf(OPTIONS(.device = "/dev/no-udmabuf"), &provider),
              POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "CONFIG_UDMABUF");
  CHECK_EQ(last_failure().native_code, ENOENT);
}

TEST(cpu_access_to_ordinary_memory_needs_nothing_and_is_checked) {
  pool_t *pool = new_pool(NULL);
  void *block = painted(BLOCK(pool_malloc(pool, 100)), 100, 1);
  CHECK_FAILS(pool_begin_cpu_access(block, 0), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_OK(pool_free(pool, block));
  CHECK_FAILS(pool_begin_cpu_access(block, POOL_ACCESS_READ), POOL_ERROR_INVALID_POINTER);
}
