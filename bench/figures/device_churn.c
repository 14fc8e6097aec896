/* How much of a device a pool holds, against the bytes asked for, as blocks of all sizes churn. */
#include "figures/device.h"
#include "figures/figures.h"
#include "support/random.h"
#include "support/units.h"

enum { SEEDS = 20, LIVE_BLOCKS = 256, REPLACEMENTS = 20000 };

/* Returns the peak of live bytes. */
static size_t churn(device_t *device, random_t random) {
  pool_t *pool = device_new_pool(device);
  void *blocks[LIVE_BLOCKS] = {0};
  size_t sizes[LIVE_BLOCKS] = {0}, live = 0, peak_live = 0;

  for (uint32_t step = 0; step < LIVE_BLOCKS + REPLACEMENTS; step++) {
    uint32_t i =
        step < LIVE_BLOCKS ? step : uniform((uint32_t)random_next(&random), 0, LIVE_BLOCKS - 1);
    REQUIRE_SUCCESS(pool_free(pool, blocks[i]));
    live -= sizes[i];
    sizes[i] = log_uniform((uint32_t)random_next(&random), 256, 32 * MIB);
    blocks[i] = new_block(pool, sizes[i]);
    live += sizes[i];
    if (live > peak_live) peak_live = live;
  }
  REQUIRE_SUCCESS(pool_destroy(pool));
  REQUIRE(device->held == 0);
  return peak_live;
}

static int compare_doubles(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

void measure_device_churn(void) {
  double ratios[SEEDS];
  size_t most_allocations = 0;
  for (unsigned seed = 0; seed < SEEDS; seed++) {
    device_t device = {.capacity = SIZE_MAX};
    size_t peak_live = churn(&device, (random_t){seed});
    ratios[seed] = (double)device.peak_held / (double)peak_live;
    if (device.allocations > most_allocations) most_allocations = device.allocations;
  }
  qsort(ratios, SEEDS, sizeof *ratios, compare_doubles);
  double median = (ratios[(SEEDS - 1) / 2] + ratios[SEEDS / 2]) / 2;
  report_under("Device churn: peak held over peak live, median seed", median, 1.25, "x");
  report_under("Device churn: peak held over peak live, worst seed", ratios[SEEDS - 1], 1.35, "x");
  report_under("Device churn: provider allocations, worst seed", (double)most_allocations, 200, "");
}
