#include "support/stopwatch.h"

#include "support/system.h"

/* The warm-up is a quarter of the work, but may take longer: it has the page faults. */
enum { WARM_UP_DIVISOR = 4, WARM_UP_TIME_CAPS = 4 };

void stopwatch_start(stopwatch_t *watch) {
  watch->done = 0;
  watch->started = seconds_now();
}

static bool finished(stopwatch_t *watch, uint64_t operations, double seconds) {
  uint64_t done = watch->done;
  return done > 0 && (done >= operations || seconds_now() - watch->started > seconds);
}

bool stopwatch_take_batch(stopwatch_t *watch, uint64_t operations) {
  if (watch->warm) {
    if (finished(watch, watch->planned, watch->time_cap)) return false;
  } else if (finished(watch, watch->planned / WARM_UP_DIVISOR,
                      watch->time_cap * WARM_UP_TIME_CAPS)) {
    /* Several threads may get here together, which only restarts the watch twice. */
    stopwatch_start(watch);
    watch->warm = true;
  }
  watch->done += operations;
  return true;
}

void stopwatch_stop(stopwatch_t *watch) { watch->elapsed = seconds_now() - watch->started; }
