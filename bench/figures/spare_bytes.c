/* How much larger than a small header and one large block their buffer or segment has to be. */
#include "figures/figures.h"
#include "support/units.h"

enum { HEADER_SIZE = 16, BLOCK_SIZE = 20 * 1000 * 1000, ALIGNMENT = 32, MOST_SPARE = 64 * MIB };

typedef provider_t *provider_maker_t(size_t size);

static provider_t *new_fixed_buffer(size_t size) {
  /* Aligned as malloc would have it, and no better. */
  static _Alignas(4 * KIB) char memory[16 + HEADER_SIZE + BLOCK_SIZE + MOST_SPARE];
  provider_t *provider;
  REQUIRE_SUCCESS(provider_create_fixed(memory + 16, size, NULL, &provider));
  return provider;
}

static provider_t *new_segment(size_t size) {
  provider_file_options_t options = {.struct_size = sizeof options, .size = size};
  provider_t *provider;
  REQUIRE_SUCCESS(provider_create_shared_memory(NULL, &options, &provider));
  return provider;
}

static bool both_fit(provider_maker_t *new_provider, size_t spare) {
  provider_t *provider = new_provider(HEADER_SIZE + BLOCK_SIZE + spare);
  pool_t *pool = new_pool(provider);
  bool fit = pool_malloc(pool, HEADER_SIZE) && pool_aligned_malloc(pool, BLOCK_SIZE, ALIGNMENT);
  REQUIRE_SUCCESS(pool_destroy(pool));
  REQUIRE_SUCCESS(provider_destroy(provider));
  return fit;
}

static double least_spare_kib(provider_maker_t *new_provider) {
  size_t low = 0, enough = MOST_SPARE;
  REQUIRE(both_fit(new_provider, enough));
  while (low < enough) {
    size_t middle = (low + enough) / 2;
    if (both_fit(new_provider, middle))
      enough = middle;
    else
      low = middle + 1;
  }
  return (double)enough / KIB;
}

void measure_spare_bytes(void) {
  report_at_most("A 16 B header and a 20 MB block: spare room that a fixed buffer needs",
                 least_spare_kib(new_fixed_buffer), 1, " KiB");
  report_at_most("The same in a shared memory segment", least_spare_kib(new_segment), 8, " KiB");
}
