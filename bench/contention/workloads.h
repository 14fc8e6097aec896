/* What each thread of a team does, again and again. */
#pragma once

#include <pool.h>
#include <pthread.h>

#include "support/random.h"

enum { MOST_LIVE = 1024, SIZES = 1024 };

typedef enum { NO_STREAMS, ONE_EACH, TWO_EACH, ONE_FOR_ALL } streams_t;

typedef struct worker_t {
  _Alignas(128) pool_t *pool;
  const struct workload_t *workload;
  unsigned number;
  /* For the whole team. */
  pthread_barrier_t *barrier;
  random_t random;
  /* The thread's own, or for a handoff the whole team's. */
  void **blocks;
  uint64_t calls;
  uint32_t sizes[SIZES], lengths[MOST_LIVE];
  void *own_blocks[MOST_LIVE];
} worker_t;

typedef struct workload_t {
  const char *name, *title;
  void (*step)(worker_t *worker);
  uint32_t live, least, most;
  streams_t streams;
  bool shares_blocks;
  /* What a test allows of shared writes, for each thousand calls. */
  struct {
    double least, most;
  } allowed;
} workload_t;

extern const workload_t WORKLOADS[];
extern const size_t WORKLOAD_COUNT;

/* Whether `names` is empty or has the workload's. */
bool is_chosen(const workload_t *workload, char **names);
/* On a device, it has memory that nobody touches and streams that are always done. */
pool_t *new_pool_for(const workload_t *workload);
/* To be freed. Sizes are log-uniform. */
worker_t *new_workers(const workload_t *workload, pool_t *pool, unsigned count);
/* Runs `work` on a thread for each worker. Returns the sum of their `calls`. */
uint64_t run_team(worker_t *workers, unsigned count, void *(*work)(void *worker));
