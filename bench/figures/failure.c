/* The cost of a failure whose backtrace nobody reads, against glibc's backtrace() from the same
 * caller. The library's own frames count against it. */
#include <execinfo.h>
#include <math.h>

#include "figures/figures.h"
#include "support/system.h"
#include "support/units.h"

enum { CALLER_DEPTH = 16, MAX_FRAMES = 64, CALLS = 5000, ROUNDS = 9, LIMIT = MIB };

typedef void action_t(void);

static pool_t *pool;
static char *live_block;

static void unwind(void) {
  void *frames[MAX_FRAMES];
  REQUIRE(backtrace(frames, MAX_FRAMES) > CALLER_DEPTH);
}

static void free_interior_pointer(void) {
  REQUIRE(pool_free(pool, live_block + 1) == POOL_ERROR_INVALID_POINTER);
}

static void allocate_past_limit(void) { REQUIRE(pool_malloc(pool, 2 * LIMIT) == NULL); }

__attribute__((noinline)) static double time_at_depth(action_t *action, int depth) {
  if (depth > 0) {
    volatile double seconds = time_at_depth(action, depth - 1); /* volatile: no tail call */
    return seconds;
  }
  double started = seconds_now();
  for (int i = 0; i < CALLS; i++) action();
  return seconds_now() - started;
}

static double cost_in_unwinds(action_t *failure, bool capture) {
  exception_set_backtrace_capture(capture);
  double best_failure = INFINITY, best_unwind = INFINITY;
  for (int round = 0; round < ROUNDS; round++) {
    best_failure = fmin(best_failure, time_at_depth(failure, CALLER_DEPTH));
    best_unwind = fmin(best_unwind, time_at_depth(unwind, CALLER_DEPTH));
  }
  return best_failure / best_unwind;
}

static double growth_from_more_failures(void) {
  exception_set_backtrace_capture(true);
  resident_bytes(); /* The first reading faults in its own code. */
  double before = (double)resident_bytes();
  for (int round = 0; round < ROUNDS; round++) {
    time_at_depth(free_interior_pointer, CALLER_DEPTH);
    time_at_depth(allocate_past_limit, CALLER_DEPTH);
  }
  return (double)resident_bytes() - before;
}

void measure_failure(void) {
  pool_options_t options = {.struct_size = sizeof options, .limit = LIMIT};
  REQUIRE_SUCCESS(pool_create(NULL, &options, &pool));
  live_block = new_block(pool, 64);

  report_under("A bad free over a bare unwind", cost_in_unwinds(free_interior_pointer, true), 1.5,
               "x");
  report_under("The same with capture off", cost_in_unwinds(free_interior_pointer, false), 0.1,
               "x");
  report_under("A malloc past the limit over a bare unwind",
               cost_in_unwinds(allocate_past_limit, true), 1.5, "x");
  report_under("The same with capture off", cost_in_unwinds(allocate_past_limit, false), 0.1, "x");
  report_under("Growth in resident memory over further failures", growth_from_more_failures() / KIB,
               4, " KiB");
  REQUIRE_SUCCESS(pool_destroy(pool));
}
