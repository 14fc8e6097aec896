/* What many threads make a pool hold of a device, when they have little or nothing live. */
#include <pthread.h>

#include "figures/device.h"
#include "figures/figures.h"
#include "support/units.h"

/* The capacity is ample, so that waste shows as a figure and not as a failure. */
static device_t device = {.capacity = 64 * GIB, .granularity = 2 * MIB, .min_alignment = 256};
static pool_t *pool;
static pthread_barrier_t barrier;

static void *use_every_size_then_sleep(void *unused) {
  for (size_t size = 256; size <= 16 * KIB; size += size / 4)
    REQUIRE_SUCCESS(pool_free(pool, new_block(pool, size)));
  pthread_barrier_wait(&barrier); /* all freed */
  pthread_barrier_wait(&barrier); /* measured */
  return unused;
}

static void *allocate_with_the_others(void *unused) {
  pthread_barrier_wait(&barrier);
  new_block(pool, KIB);
  return unused;
}

static void start_threads(pthread_t *threads, unsigned count, void *(*work)(void *)) {
  REQUIRE(pthread_barrier_init(&barrier, NULL, count + 1) == 0);
  for (unsigned i = 0; i < count; i++) REQUIRE(pthread_create(&threads[i], NULL, work, NULL) == 0);
}

static void join_threads(pthread_t *threads, unsigned count) {
  for (unsigned i = 0; i < count; i++) REQUIRE(pthread_join(threads[i], NULL) == 0);
}

void measure_device_sleepers(void) {
  pool = device_new_pool(&device);
  pthread_t threads[200];
  start_threads(threads, COUNT_OF(threads), use_every_size_then_sleep);
  pthread_barrier_wait(&barrier); /* all freed */
  REQUIRE_SUCCESS(pool_trim(pool, 0));
  report_at_most("200 sleeping threads with nothing live: held of a device after trim",
                 (double)device.held / MIB, 24, " MiB");
  pthread_barrier_wait(&barrier); /* measured */
  join_threads(threads, COUNT_OF(threads));
  REQUIRE_SUCCESS(pool_destroy(pool));
}

void measure_device_herd(void) {
  /* Slow enough that every thread finds the pool full while the first is still growing it. */
  device.microseconds_to_allocate = 20 * 1000;
  pool = device_new_pool(&device);
  new_block(pool, 2 * MIB); /* fills the first chunk, which is a small one */
  pthread_t threads[64];
  start_threads(threads, COUNT_OF(threads), allocate_with_the_others);
  pthread_barrier_wait(&barrier);
  join_threads(threads, COUNT_OF(threads));
  report_at_most("64 threads ask a full pool for 1 KiB at once: most held of a slow device",
                 (double)device.peak_held / MIB, 128, " MiB");
  REQUIRE_SUCCESS(pool_destroy(pool));
}
