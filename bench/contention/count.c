/* Prints each workload's counts at 2 and at 64 threads, and fails if any is not as allowed. */
#include "contention/counters.h"
#include "contention/workloads.h"
#include "support/require.h"

enum { WARMING_CALLS = 24000, COUNTED_CALLS = 4000, CALLS_PER_TURN = 250, ROUNDS = 4 };
enum { INTERLEAVED_CALLS = 2000 };

/* In rounds, so that no thread is done before another has begun. */
static void make_calls(worker_t *worker, uint64_t calls, uint64_t rounds, bool are_counted) {
  worker->calls = 0;
  for (uint64_t round = 1; round <= rounds; round++) {
    while (worker->calls < calls * round / rounds) {
      if (are_counted) set_turn(worker->number, 1 + worker->calls / CALLS_PER_TURN);
      worker->workload->step(worker);
    }
    pthread_barrier_wait(worker->barrier);
  }
  set_turn(worker->number, NOT_COUNTED);
}

static void *work(void *worker) {
  /* Threads on one stream get caches only if their calls interleave, as they do on many cores. */
  make_calls(worker, INTERLEAVED_CALLS, INTERLEAVED_CALLS / 8, false);
  make_calls(worker, WARMING_CALLS - INTERLEAVED_CALLS, ROUNDS, false);
  make_calls(worker, COUNTED_CALLS, ROUNDS, true);
  return NULL;
}

static bool measure(const workload_t *workload, unsigned count) {
  pool_t *pool = new_pool_for(workload);
  worker_t *workers = new_workers(workload, pool, count);
  double thousands = (double)run_team(workers, count, work) / 1000;
  REQUIRE(pool_destroy(pool) == POOL_SUCCESS);
  free(workers);

  counts_t counts = take_counts(getenv("CONTENTION_SITES"));
  double writes = (double)counts.shared_writes / thousands;
  printf(" %.1f of %.0f | %.1f |", (double)counts.shared_locks / thousands,
         (double)counts.locks / thousands, writes);
  return workload->allowed.least <= writes && writes <= workload->allowed.most;
}

int main(int argc, char **argv) {
  (void)argc;
  pool_allow_background_thread(false);
  puts("| Each thread's blocks | Locks, 2 threads | Writes | Locks, 64 threads | Writes |");
  puts("|---|--:|--:|--:|--:|");
  bool all_hold = true;
  for (const workload_t *workload = WORKLOADS; workload < WORKLOADS + WORKLOAD_COUNT; workload++) {
    if (!is_chosen(workload, argv + 1)) continue;
    printf("| `%s`: %s |", workload->name, workload->title);
    bool holds = measure(workload, 2);
    holds &= measure(workload, 64);
    puts(holds ? "" : " FAILED");
    all_hold &= holds;
  }
  return all_hold ? EXIT_SUCCESS : EXIT_FAILURE;
}
