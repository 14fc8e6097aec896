/* A pretend device: memory that faults if touched and goes back only in whole allocations. */
#pragma once

#include <pool.h>

typedef struct {
  size_t capacity;
  size_t granularity, min_alignment; /* as in provider_ops_t */
  unsigned microseconds_to_allocate;
  size_t held, peak_held;
  size_t allocations;
} device_t;

/* The device must outlive the pool. */
pool_t *device_new_pool(device_t *device);
