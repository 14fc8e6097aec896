// For programs that must link nothing more, and so do without the harness.
#include <stdio.h>
#include <unistd.h>

#define REQUIRE(condition) \
  ((condition) ? (void)0 : (dprintf(2, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition), _exit(1)))
