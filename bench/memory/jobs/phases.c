/* Each phase has sizes of its own, so it must reuse memory that was freed in other sizes. */
#include "memory/jobs/blocks.h"
#include "memory/jobs/jobs.h"
#include "memory/jobs/outcome.h"

enum { PHASE_BYTES = 700 * MIB };
static const sizes_t PHASES[] = {
    {128, 512},     {4 * KIB, 16 * KIB}, {4 * MIB, 16 * MIB},
    {512, 2 * KIB}, {256 * KIB, MIB},    {16 * KIB, 128 * KIB},
};

static block_t *fill_phase(size_t phase) {
  block_t *blocks = NULL;
  add_blocks(&blocks, PHASES[phase], PHASE_BYTES);
  return blocks;
}

void run_phases(void) {
  for (size_t phase = 0; phase < COUNT_OF(PHASES); phase++) free_all(fill_phase(phase));
  rest();
}

void run_phases_survivors(void) {
  block_t *survivors = NULL;
  for (size_t phase = 0; phase < COUNT_OF(PHASES); phase++)
    free_most(fill_phase(phase), 16, 32, &survivors);
  rest();
  free_all(survivors);
}
