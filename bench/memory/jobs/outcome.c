#include "memory/jobs/outcome.h"

#include <unistd.h>

#include "memory/jobs/trim.h"
#include "support/require.h"
#include "support/system.h"

enum { REST_SECONDS = 3 };

static double started, busy_seconds;
static size_t rest_bytes, huge_bytes;

void start_job(void) { started = seconds_now(); }

void rest_with_ticks(void (*tick)(void), unsigned ticks_a_second) {
  double finished = seconds_now();
  busy_seconds = finished - started;
  while (seconds_now() - finished < REST_SECONDS) {
    tick();
    usleep(1000 * 1000 / ticks_a_second);
  }
  rest_bytes = resident_bytes();
  huge_bytes = huge_page_bytes();
}

static void do_nothing(void) {}

void rest(void) { rest_with_ticks(do_nothing, 1); }

void print_usage(void) {
  REQUIRE(rest_bytes > 0);
  /* The kernel's high-water mark is approximate, and can be just below an exact reading. */
  size_t peak_bytes = peak_resident_bytes();
  if (peak_bytes < rest_bytes) peak_bytes = rest_bytes;
  printf("{\"peak_bytes\": %zu, \"rest_bytes\": %zu, \"huge_bytes\": %zu, \"seconds\": %f, "
         "\"trimmed_by\": \"%s\"}\n",
         peak_bytes, rest_bytes, huge_bytes, busy_seconds, trimmed_by());
}

void fail(const char *reason) {
  puts(reason);
  fflush(stdout);
  _Exit(EXIT_FAILURE);
}
