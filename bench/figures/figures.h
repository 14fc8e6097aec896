/* Each figure measures libpool against a target and prints a table row for every number. */
#pragma once

#include <pool.h>

#include "support/require.h"

void measure_device_churn(void);
void measure_device_reuse(void);
void measure_fixed_buffer(void);
void measure_many_pools(void);
void measure_trim(void);
void measure_vector(void);
void measure_failure(void);
void measure_batch_calls(void);
void measure_profile(void);
void measure_spare_bytes(void);
void measure_eviction(void);
void measure_device_sleepers(void);
void measure_device_herd(void);

void report_under(const char *what, double measured, double target, const char *unit);
void report_at_most(const char *what, double measured, double target, const char *unit);
void report_at_least(const char *what, double measured, double target, const char *unit);

#define REQUIRE_SUCCESS(call) REQUIRE(POOL_CHECK(call) == POOL_SUCCESS)

static inline pool_t *new_pool(provider_t *provider) {
  pool_t *pool;
  REQUIRE_SUCCESS(pool_create(provider, NULL, &pool));
  return pool;
}

static inline void *new_block(pool_t *pool, size_t size) {
  void *block = pool_malloc(pool, size);
  if (!block) fprintf(stderr, "%s\n", exception_get_what());
  REQUIRE(block);
  return block;
}
