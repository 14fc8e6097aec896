/* A frame in a dma-buf of its own, as most drivers need, from /dev/dma_heap/system. */
#include <pool.h>
#include <string.h>

enum { FRAME_SIZE = 640 * 480 * 4 };

int main(void) {
  provider_dma_options_t options = {
      .struct_size = sizeof options, .device = "system", .flags = PROVIDER_FLAG_CHUNK_PER_BLOCK};
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_dma_heap(&options, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  void *frame = pool_malloc(pool, FRAME_SIZE);
  if (!frame) return POOL_CHECK(exception_get_code());
  if (POOL_CHECK(pool_begin_cpu_access(frame, POOL_ACCESS_WRITE))) return 1;
  memset(frame, 0x80, FRAME_SIZE);
  if (POOL_CHECK(pool_end_cpu_access(frame, POOL_ACCESS_WRITE))) return 1;

  /* This is what V4L2 or DRM takes. It is borrowed: do not close it. */
  int fd;
  uint64_t offset;
  if (POOL_CHECK(pool_get_descriptor(frame, &fd, &offset)) || offset != 0) return 1;
  printf("the frame is dma-buf %d\n", fd);

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
