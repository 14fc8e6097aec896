/* A provider of one's own: a device with 64 MiB that the CPU cannot touch, and that can be lost. */
#include <pool.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

enum { DEVICE_OUT_OF_MEMORY = 2, DEVICE_LOST = 700 };

typedef struct {
  atomic_long available;
  atomic_bool lost;
} device_t;

static pool_result_t fail(pool_native_error_t *error, int code, const char *message) {
  error->code = code;
  snprintf(error->message, sizeof error->message, "%s", message);
  return code == DEVICE_OUT_OF_MEMORY ? POOL_ERROR_OUT_OF_MEMORY : POOL_ERROR_PROVIDER_SPECIFIC;
}

static pool_result_t device_alloc(void *user, size_t size, size_t alignment, void **out,
                                  pool_native_error_t *error) {
  device_t *device = user;
  (void)alignment; /* only a wish: the pool copes with any address */
  if (device->lost) return fail(error, DEVICE_LOST, "the device is lost");
  if ((device->available -= (long)size) >= 0) {
    *out = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*out != MAP_FAILED) return POOL_SUCCESS;
  }
  device->available += (long)size;
  return fail(error, DEVICE_OUT_OF_MEMORY, "the device is full");
}

static pool_result_t device_free(void *user, void *ptr, size_t size, pool_native_error_t *error) {
  device_t *device = user;
  munmap(ptr, size);
  device->available += (long)size;
  return device->lost ? fail(error, DEVICE_LOST, "the device is lost") : POOL_SUCCESS;
}

int main(void) {
  static device_t device = {.available = 64 << 20};
  provider_ops_t ops = {.struct_size = sizeof ops,
                        .name = "npu0",
                        .alloc = device_alloc,
                        .free = device_free,
                        .min_alignment = 256};
  pool_options_t options = {.struct_size = sizeof options, .name = "tensors"};
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create(&ops, &device, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, &options, &pool))) return 1;

  void *weights = pool_malloc(pool, 40 << 20);
  if (!weights || pool_malloc(pool, 40 << 20)) return 1;
  puts(exception_get_what());

  const char *message;
  int32_t code;
  POOL_CHECK(provider_get_last_native_error(provider_get_last_failed(), &message, &code));
  printf("%s, from the driver's %d: %s\n", pool_result_name(pool_get_last_allocation_error(pool)),
         code, message);

  device.lost = true;
  if (pool_free(pool, weights) != POOL_ERROR_PROVIDER_SPECIFIC) return 1;
  puts(exception_get_what());

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
