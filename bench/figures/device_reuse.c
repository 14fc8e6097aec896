/* Whether a device that was full of small blocks can afterwards give one huge block. */
#include "figures/device.h"
#include "figures/figures.h"
#include "support/random.h"
#include "support/units.h"

enum { SMALL_BYTES = 800 * 1000 * 1000, MIN_SIZE = 16, MAX_SIZE = 1024, TARGET_MIB = 1000 };

static void allocate_and_free_small_blocks(pool_t *pool) {
  /* Room for the worst case; only the part in use is ever touched. */
  void **blocks = calloc(SMALL_BYTES / MIN_SIZE, sizeof *blocks);
  REQUIRE(blocks);
  random_t random = {1};
  size_t count = 0;
  for (size_t total = 0; total < SMALL_BYTES;) {
    size_t size = uniform((uint32_t)random_next(&random), MIN_SIZE, MAX_SIZE);
    blocks[count++] = new_block(pool, size);
    total += size;
  }
  for (size_t i = 0; i < count; i++) REQUIRE_SUCCESS(pool_free(pool, blocks[i]));
  free(blocks);
}

void measure_device_reuse(void) {
  device_t device = {.capacity = GIB};
  pool_t *pool = device_new_pool(&device);
  allocate_and_free_small_blocks(pool);

  /* No trim and no second try: the first request has to succeed. */
  void *block = pool_malloc(pool, TARGET_MIB * MIB);
  size_t given = 0;
  if (block)
    REQUIRE_SUCCESS(pool_get_usable_size(pool, block, &given));
  else
    fprintf(stderr, "%s\n", exception_get_what());
  report_at_least("One block from a 1 GiB device, after 800 MB of small ones", (double)given / MIB,
                  TARGET_MIB, " MiB");
  REQUIRE_SUCCESS(pool_destroy(pool));
}
