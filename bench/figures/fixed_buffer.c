/* The share of a small fixed buffer that has been asked for when the first allocation fails. */
#include "figures/figures.h"
#include "support/random.h"
#include "support/units.h"

enum { SEEDS = 20, MIN_SIZE = 16, MAX_SIZE = 4096 };

typedef uint32_t distribution_t(uint32_t draw, uint32_t min, uint32_t max);

static char buffer[MIB];

static double usable_percent(distribution_t *distribution, random_t random) {
  provider_t *provider;
  REQUIRE_SUCCESS(provider_create_fixed(buffer, sizeof buffer, NULL, &provider));
  pool_t *pool = new_pool(provider);
  size_t total = 0;
  for (;;) {
    size_t size = distribution((uint32_t)random_next(&random), MIN_SIZE, MAX_SIZE);
    if (!pool_malloc(pool, size)) break;
    total += size;
    REQUIRE(total <= sizeof buffer);
  }
  REQUIRE_SUCCESS(pool_destroy(pool));
  REQUIRE_SUCCESS(provider_destroy(provider));
  return 100.0 * (double)total / sizeof buffer;
}

static void report_worst_seed(const char *what, distribution_t *distribution) {
  double worst = INFINITY;
  for (unsigned seed = 0; seed < SEEDS; seed++)
    worst = fmin(worst, usable_percent(distribution, (random_t){seed}));
  report_at_least(what, worst, 80, "%");
}

void measure_fixed_buffer(void) {
  report_worst_seed("1 MiB fixed buffer: usable, uniform sizes to 4 KiB", uniform);
  report_worst_seed("1 MiB fixed buffer: usable, log-uniform sizes to 4 KiB", log_uniform);
}
