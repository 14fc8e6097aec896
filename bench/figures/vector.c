/* How much realloc copies for a vector that grows one element at a time. */
#include "figures/figures.h"
#include "support/units.h"

enum { FINAL_BYTES = 64 * MIB, ELEMENTS = FINAL_BYTES / sizeof(uint64_t) };

void measure_vector(void) {
  pool_t *pool = new_pool(NULL);
  uint64_t *vector = NULL;
  size_t copied = 0;
  for (size_t length = 0; length < ELEMENTS; length++) {
    uintptr_t old_address = (uintptr_t)vector;
    vector = pool_realloc(pool, vector, (length + 1) * sizeof *vector);
    REQUIRE(vector);
    if ((uintptr_t)vector != old_address) copied += length * sizeof *vector;
    vector[length] = length;
  }
  for (size_t i = 0; i < ELEMENTS; i++) REQUIRE(vector[i] == i);
  report_under("A vector grown by 8 bytes to 64 MiB: copied over final size",
               (double)copied / FINAL_BYTES, 10, "x");
  REQUIRE_SUCCESS(pool_destroy(pool));
}
