/* Small blocks that share one dma-buf, made of ordinary pages by /dev/udmabuf. */
#include <inttypes.h>
#include <pool.h>
#include <string.h>

int main(void) {
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_udmabuf(NULL, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  int fds[2];
  uint64_t offsets[2];
  for (int i = 0; i < 2; i++) {
    void *packet = pool_malloc(pool, 256);
    if (!packet) return POOL_CHECK(exception_get_code());
    if (POOL_CHECK(pool_begin_cpu_access(packet, POOL_ACCESS_WRITE))) return 1;
    memset(packet, i, 256);
    if (POOL_CHECK(pool_end_cpu_access(packet, POOL_ACCESS_WRITE))) return 1;

    if (POOL_CHECK(pool_get_descriptor(packet, &fds[i], &offsets[i]))) return 1;
    printf("packet %d is at %" PRIu64 " in dma-buf %d\n", i, offsets[i], fds[i]);
  }
  if (fds[0] != fds[1] || offsets[0] == offsets[1]) return 1;

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
