/* Deals a fixed amount of work out in batches, to any number of threads, and times it.
 *
 * A warm-up comes first and is not counted, so that short runs measure the steady state rather
 * than the kernel's first page faults. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
  uint64_t planned; /* operations after the warm-up */
  double time_cap;  /* seconds, after which no further timed batch begins */
  atomic_bool warm;
  _Atomic uint64_t done;
  _Atomic double started;
  double elapsed;
} stopwatch_t;

void stopwatch_start(stopwatch_t *watch);
/* Whether to do one more batch of this many operations, which then count as done. */
bool stopwatch_take_batch(stopwatch_t *watch, uint64_t operations);
void stopwatch_stop(stopwatch_t *watch);
