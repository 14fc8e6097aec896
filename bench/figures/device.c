#include "figures/device.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "figures/figures.h"

/* Like a driver, it serves one call at a time. */
static pthread_mutex_t driver = PTHREAD_MUTEX_INITIALIZER;

static pool_result_t refuse(pool_result_t result, int code, pool_native_error_t *error) {
  error->code = code;
  snprintf(error->message, sizeof error->message, "%s", strerror(code));
  return result;
}

static pool_result_t take(device_t *device, size_t size, void **out, pool_native_error_t *error) {
  if (device->microseconds_to_allocate) usleep(device->microseconds_to_allocate);
  if (size > device->capacity - device->held)
    return refuse(POOL_ERROR_OUT_OF_MEMORY, ENOMEM, error);
  void *memory = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return refuse(POOL_ERROR_OUT_OF_MEMORY, errno, error);
  device->allocations++;
  device->held += size;
  if (device->held > device->peak_held) device->peak_held = device->held;
  *out = memory;
  return POOL_SUCCESS;
}

/* Like a driver, it takes no wishes for alignment. */
static pool_result_t device_alloc(void *user, size_t size, size_t alignment, void **out,
                                  pool_native_error_t *error) {
  (void)alignment;
  pthread_mutex_lock(&driver);
  pool_result_t result = take(user, size, out, error);
  pthread_mutex_unlock(&driver);
  return result;
}

static pool_result_t device_free(void *user, void *memory, size_t size,
                                 pool_native_error_t *error) {
  device_t *device = user;
  if (munmap(memory, size) != 0) return refuse(POOL_ERROR_PROVIDER_SPECIFIC, errno, error);
  pthread_mutex_lock(&driver);
  device->held -= size;
  pthread_mutex_unlock(&driver);
  return POOL_SUCCESS;
}

pool_t *device_new_pool(device_t *device) {
  provider_ops_t ops = {
      .struct_size = sizeof ops,
      .name = "device",
      .alloc = device_alloc,
      .free = device_free,
      .granularity = device->granularity,
      .min_alignment = device->min_alignment,
  };
  provider_t *provider;
  REQUIRE_SUCCESS(provider_create(&ops, device, &provider));
  pool_t *pool = new_pool(provider);
  REQUIRE_SUCCESS(provider_destroy(provider));
  return pool;
}
