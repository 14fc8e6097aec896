/* Threads that share one pool and one stopwatch. */
#pragma once

#include <pthread.h>

#include "adapters/heap.h"
#include "support/stopwatch.h"

typedef struct team team_t;

/* What each thread does. `heap` is its own handle on the pool, and `number` counts from 0. */
typedef void member_t(team_t *team, heap_t heap, uint32_t number);

struct team {
  stopwatch_t *watch;
  uint32_t size;
  member_t *member;
  heap_t heap;
  pthread_barrier_t barrier;
  _Atomic uint32_t next_number;
};

/* Returns when every thread has. */
void team_run(stopwatch_t *watch, uint32_t size, member_t *member);

void team_wait(team_t *team);
/* One thread works the stopwatch while the others wait. */
void team_press(team_t *team, void (*press)(stopwatch_t *));
