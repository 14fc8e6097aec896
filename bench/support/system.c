#include "support/system.h"

#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "support/require.h"
#include "support/units.h"

double seconds_now(void) {
  struct timespec now;
  REQUIRE(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Avoids stdio, whose buffers would show in the figure being read. */
static size_t read_size_field(const char *path, const char *label) {
  char text[8 * KIB];
  int file = open(path, O_RDONLY);
  REQUIRE(file >= 0);
  ssize_t length = read(file, text, sizeof text - 1);
  REQUIRE(length > 0);
  close(file);
  text[length] = '\0';
  const char *field = strstr(text, label);
  REQUIRE(field);
  return strtoull(field + strlen(label), NULL, 10) * KIB;
}

/* smaps counts pages exactly, where VmRSS lags behind. */
size_t resident_bytes(void) { return read_size_field("/proc/self/smaps_rollup", "\nRss:"); }

/* getrusage would include the peak of whatever this process was before exec. */
size_t peak_resident_bytes(void) { return read_size_field("/proc/self/status", "\nVmHWM:"); }

size_t huge_page_bytes(void) {
  return read_size_field("/proc/self/smaps_rollup", "\nAnonHugePages:");
}
