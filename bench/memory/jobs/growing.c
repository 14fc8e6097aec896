/* An array that realloc grows and then shrinks. Other blocks are made between the steps, so that
 * the space behind it is not simply free. */
#include <string.h>

#include "memory/jobs/blocks.h"
#include "memory/jobs/jobs.h"
#include "memory/jobs/outcome.h"

enum { FIRST_SIZE = MIB, ENOUGH = 640 * MIB, STRIPE = 4 * KIB };

static unsigned char filler_at(size_t offset) { return 1 + offset / STRIPE % 251; }

static void write_stripes(unsigned char *array, size_t from, size_t to) {
  for (size_t at = from; at < to; at += STRIPE) memset(array + at, filler_at(at), STRIPE);
}

static void check_stripes(const unsigned char *array, size_t size) {
  for (size_t at = 0; at < size; at += STRIPE) check_bytes(array + at, STRIPE, filler_at(at));
}

static void grow_then_shrink(size_t (*next_size)(size_t), size_t other_size) {
  block_t *others = NULL;
  size_t size = FIRST_SIZE;
  unsigned char *array = allocated(malloc(size));
  write_stripes(array, 0, size);
  while (size < ENOUGH) {
    add_block(&others, other_size);
    size_t larger = next_size(size);
    array = allocated(realloc(array, larger));
    write_stripes(array, size, larger);
    size = larger;
  }
  check_stripes(array, size);

  array = allocated(realloc(array, FIRST_SIZE));
  rest();
  check_stripes(array, FIRST_SIZE);
  free(array);
  free_all(others);
}

static size_t a_quarter_more(size_t size) { return size + size / 4 / STRIPE * STRIPE; }
static size_t a_mib_more(size_t size) { return size + MIB; }

void run_realloc_quarters(void) { grow_then_shrink(a_quarter_more, 300 * 1000); }
void run_realloc_steps(void) { grow_then_shrink(a_mib_more, 10 * 1000); }
