/* Each job uses plain malloc in one way, calls rest() once, and then checks what it still holds. */
#pragma once

#include "support/require.h"
#include "support/units.h"

void run_sparse(void);
void run_calloc(void);
void run_realloc_quarters(void);
void run_realloc_steps(void);
void run_idle_large(void);
void run_idle_small(void);
void run_quiet(void);
void run_trim(void);
void run_fork(void);
void run_threads(void);
void run_sleepers(void);
void run_herd(void);
void run_herd_small(void);
void run_phases(void);
void run_phases_survivors(void);
void run_dense(void);
