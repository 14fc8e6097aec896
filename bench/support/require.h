#pragma once

#include <stdio.h>
#include <stdlib.h>

/* Ends the run: a measurement of something that went wrong is worth nothing. */
#define REQUIRE(condition)                      \
  (__builtin_expect(!!(condition), 1) ? (void)0 \
                                      : requirement_failed(#condition, __FILE__, __LINE__))

__attribute__((cold, noreturn)) static inline void requirement_failed(const char *condition,
                                                                      const char *file, int line) {
  fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
  _Exit(EXIT_FAILURE);
}
