/* This program has no way to go on after a failure, so it ends there. */
#pragma once

#include <err.h>
#include <stdlib.h>

#define fail(...) errx(EXIT_FAILURE, __VA_ARGS__)

static inline void *new_zeroed(size_t count, size_t size) {
  void *array = calloc(count, size);
  if (!array) fail("out of memory");
  return array;
}
