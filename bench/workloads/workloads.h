/* Each workload sets itself up, then works between stopwatch_start and stopwatch_stop. */
#pragma once

#include <stddef.h>

#include "support/stopwatch.h"

void run_pair(stopwatch_t *watch);
void run_churn(stopwatch_t *watch);
void run_churn_on_threads(stopwatch_t *watch);
void run_churn_over_pools(stopwatch_t *watch);
void run_churn_medium(stopwatch_t *watch);
void run_churn_crowded(stopwatch_t *watch);
void run_churn_large(stopwatch_t *watch);
void run_batch(stopwatch_t *watch);
void run_handoff(stopwatch_t *watch);
void run_lifecycle(stopwatch_t *watch);
void run_vectors(stopwatch_t *watch);
void run_sqlite(stopwatch_t *watch);
void run_lua(stopwatch_t *watch);
void run_nested(stopwatch_t *watch);
void run_open(stopwatch_t *watch);
void run_open_without_descriptor(stopwatch_t *watch);

/* The most that run_nested's pool held of its parent. */
extern size_t peak_lent_bytes;
