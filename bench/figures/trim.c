/* What stays resident after a trim, while the threads that used the pool sleep. */
#include <pthread.h>
#include <string.h>

#include "figures/figures.h"
#include "support/random.h"
#include "support/system.h"
#include "support/units.h"

enum { THREADS = 8, TOTAL_BYTES = 512 * MIB, MIN_SIZE = 16, MAX_SIZE = 1024 };

/* Blocks are chained through themselves, so that no table of them counts as resident. */
typedef struct link {
  struct link *next;
} link_t;

static pool_t *pool;
static pthread_barrier_t barrier;

static link_t *allocate_share(random_t random) {
  link_t *chain = NULL;
  for (size_t total = 0; total < TOTAL_BYTES / THREADS;) {
    size_t size = uniform((uint32_t)random_next(&random), MIN_SIZE, MAX_SIZE);
    link_t *block = memset(new_block(pool, size), 1, size);
    block->next = chain;
    chain = block;
    total += size;
  }
  return chain;
}

static void free_chain(link_t *chain) {
  while (chain) {
    link_t *next = chain->next;
    REQUIRE_SUCCESS(pool_free(pool, chain));
    chain = next;
  }
}

static void *work_then_sleep(void *seed) {
  link_t *chain = allocate_share((random_t){(uintptr_t)seed});
  pthread_barrier_wait(&barrier); /* all allocated */
  free_chain(chain);
  pthread_barrier_wait(&barrier); /* all freed */
  pthread_barrier_wait(&barrier); /* measured */
  return NULL;
}

void measure_trim(void) {
  double before = (double)resident_bytes();
  pool = new_pool(NULL);
  REQUIRE(pthread_barrier_init(&barrier, NULL, THREADS + 1) == 0);
  pthread_t threads[THREADS];
  for (uintptr_t i = 0; i < THREADS; i++)
    REQUIRE(pthread_create(&threads[i], NULL, work_then_sleep, (void *)i) == 0);

  pthread_barrier_wait(&barrier); /* all allocated */
  pthread_barrier_wait(&barrier); /* all freed */
  REQUIRE_SUCCESS(pool_trim(pool, 0));
  double growth = (double)resident_bytes() - before;
  pthread_barrier_wait(&barrier); /* measured */

  report_under("512 MiB freed by eight sleeping threads: resident after trim", growth / MIB, 16,
               " MiB");
  for (int i = 0; i < THREADS; i++) REQUIRE(pthread_join(threads[i], NULL) == 0);
  REQUIRE_SUCCESS(pool_destroy(pool));
}
