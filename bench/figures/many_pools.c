/* What a nearly empty pool costs. */
#include <string.h>

#include "figures/figures.h"
#include "support/system.h"
#include "support/units.h"

enum { POOLS = 10000, BLOCK_SIZE = 64 };

void measure_many_pools(void) {
  static pool_t *pools[POOLS];
  double before = (double)resident_bytes();
  for (int i = 0; i < POOLS; i++) {
    pools[i] = new_pool(NULL);
    memset(new_block(pools[i], BLOCK_SIZE), 1, BLOCK_SIZE);
  }
  double growth = (double)resident_bytes() - before;
  report_under("10,000 pools of one block: resident for each", growth / POOLS / KIB, 16, " KiB");
  for (int i = 0; i < POOLS; i++) REQUIRE_SUCCESS(pool_destroy(pools[i]));
}
