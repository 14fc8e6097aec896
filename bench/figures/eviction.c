/* Whether a cache that evicts from its pressure callback pays more for an insert as it grows. */
#include <math.h>

#include "figures/figures.h"
#include "support/system.h"
#include "support/units.h"

enum { ENTRY_SIZE = 64, INSERTS = 200, ROUNDS = 5 };

typedef struct {
  void **entries; /* in order of age */
  size_t inserted, evicted;
} cache_t;

static bool evict_oldest(void *user, pool_t *pool, size_t size, pool_result_t reason) {
  (void)size, (void)reason;
  cache_t *cache = user;
  REQUIRE(cache->evicted < cache->inserted);
  REQUIRE_SUCCESS(pool_free(pool, cache->entries[cache->evicted++]));
  return true;
}

static void insert(cache_t *cache, pool_t *pool) {
  void *entry = new_block(pool, ENTRY_SIZE);
  cache->entries[cache->inserted++] = entry;
}

static double time_inserts_when_full(size_t limit) {
  cache_t cache = {.entries = calloc(limit / ENTRY_SIZE + 1 + ROUNDS * INSERTS, sizeof(void *))};
  REQUIRE(cache.entries);
  pool_options_t options = {
      .struct_size = sizeof options, .limit = limit, .user = &cache, .on_pressure = evict_oldest};
  pool_t *pool;
  REQUIRE_SUCCESS(pool_create(NULL, &options, &pool));
  while (cache.evicted == 0) insert(&cache, pool);

  double best = INFINITY;
  for (int round = 0; round < ROUNDS; round++) {
    double started = seconds_now();
    for (int i = 0; i < INSERTS; i++) insert(&cache, pool);
    best = fmin(best, seconds_now() - started);
  }
  REQUIRE_SUCCESS(pool_destroy(pool));
  free(cache.entries);
  return best;
}

void measure_eviction(void) {
  report_under("An insert that evicts: time in a full pool of 1000 MiB over one of 100 MiB",
               time_inserts_when_full(1000 * MIB) / time_inserts_when_full(100 * MIB), 3, "x");
}
