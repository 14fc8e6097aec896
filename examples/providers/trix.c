/* A tensor in contiguous memory of Samsung's TRIX NPU. This has not been run on the hardware. */
#include <pool.h>
#include <string.h>

enum { TENSOR_SIZE = 224 * 224 * 3 };

int main(void) {
  provider_dma_options_t options = {
      .struct_size = sizeof options,
      .flags = PROVIDER_FLAG_CONTIGUOUS | PROVIDER_FLAG_CHUNK_PER_BLOCK};
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_trix(&options, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  void *tensor = pool_malloc(pool, TENSOR_SIZE);
  if (!tensor) return POOL_CHECK(exception_get_code());
  if (POOL_CHECK(pool_begin_cpu_access(tensor, POOL_ACCESS_WRITE))) return 1;
  memset(tensor, 0, TENSOR_SIZE);
  if (POOL_CHECK(pool_end_cpu_access(tensor, POOL_ACCESS_WRITE))) return 1;

  /* This is what the NPU's driver takes. It is borrowed: do not close it. */
  int fd;
  uint64_t offset;
  if (POOL_CHECK(pool_get_descriptor(tensor, &fd, &offset)) || offset != 0) return 1;
  printf("the tensor is dma-buf %d\n", fd);

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
