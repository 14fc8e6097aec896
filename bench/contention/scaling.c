/* Prints each thread's speed beside a second thread, over its speed alone. With a pool each, the
   threads share only the machine, which shows what that costs. */
#include "contention/workloads.h"
#include "support/require.h"
#include "support/system.h"

enum { ROUNDS = 15, STEPS_PER_LOOK = 64 };
static const double WARMING_SECONDS = 0.02, TIMED_SECONDS = 0.04;

static void run_for(worker_t *worker, double seconds) {
  pthread_barrier_wait(worker->barrier);
  worker->calls = 0;
  for (double end = seconds_now() + seconds; seconds_now() < end;)
    for (int step = 0; step < STEPS_PER_LOOK; step++) worker->workload->step(worker);
}

static void *work(void *worker) {
  run_for(worker, WARMING_SECONDS);
  run_for(worker, TIMED_SECONDS);
  return NULL;
}

/* Nanoseconds for a call of one thread's. */
static double measure(const workload_t *workload, unsigned count, bool are_apart) {
  pool_t *pool = new_pool_for(workload);
  worker_t *workers = new_workers(workload, pool, count);
  if (are_apart) workers[1].pool = new_pool_for(workload);
  double calls = (double)run_team(workers, count, work);
  REQUIRE(pool_destroy(pool) == POOL_SUCCESS);
  if (are_apart) REQUIRE(pool_destroy(workers[1].pool) == POOL_SUCCESS);
  free(workers);
  return TIMED_SECONDS * 1e9 * count / calls;
}

static int compare(const void *left, const void *right) {
  double difference = *(const double *)left - *(const double *)right;
  return (difference > 0) - (difference < 0);
}

static double median(double values[ROUNDS]) {
  qsort(values, ROUNDS, sizeof *values, compare);
  return values[ROUNDS / 2];
}

int main(int argc, char **argv) {
  (void)argc;
  puts("| Each thread's blocks | A call, alone | Beside a second thread | Speed | With a pool each |");
  puts("|---|--:|--:|--:|--:|");
  for (const workload_t *workload = WORKLOADS; workload < WORKLOADS + WORKLOAD_COUNT; workload++) {
    if (!is_chosen(workload, argv + 1) || workload->shares_blocks) continue;
    double alone[ROUNDS], beside[ROUNDS], speed[ROUNDS], apart[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
      alone[round] = measure(workload, 1, false);
      beside[round] = measure(workload, 2, false);
      apart[round] = alone[round] / measure(workload, 2, true);
      speed[round] = alone[round] / beside[round];
    }
    printf("| `%s`: %s | %.1f ns | %.1f ns | %.2fx | %.2fx |\n", workload->name,
           workload->title, median(alone), median(beside), median(speed), median(apart));
  }
}
