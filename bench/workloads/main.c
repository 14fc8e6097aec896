/* Runs one workload once on the allocator that this binary was built for, and prints JSON. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "adapters/heap.h"
#include "support/require.h"
#include "support/system.h"
#include "support/units.h"
#include "workloads/workloads.h"

typedef struct {
  const char *name;
  const char *group; /* only "pool" rows count in the summary */
  const char *title;
  void (*run)(stopwatch_t *watch);
  uint64_t operations; /* about a tenth of a second for a fast allocator */
} row_t;

static const row_t ROWS[] = {
    {"pair", "pool", "one 64 B malloc/free pair", run_pair, 10000000},
    {"churn", "pool", "random churn, 8 B to 1 KiB", run_churn, 5000000},
    {"threads", "pool", "the same on two threads", run_churn_on_threads, 8000000},
    {"pools", "pool", "the same over 8 pools", run_churn_over_pools, 2000000},
    {"medium", "pool", "churn, 1 to 128 KiB", run_churn_medium, 500000},
    {"batch", "pool", "allocate 100,000, free all", run_batch, 2000000},
    {"crowded", "pool", "churn among 2 million live blocks", run_churn_crowded, 300000},
    {"handoff", "pool", "producer to consumer", run_handoff, 2000000},
    {"lifecycle", "pool", "create, 200 blocks, destroy", run_lifecycle, 4000},
    {"large", "pool", "256 KiB to 32 MiB buffers", run_churn_large, 100000},
    {"vectors", "pool", "growing vectors", run_vectors, 250000},
    {"sqlite", "program", "SQLite", run_sqlite, 4},
    {"lua", "program", "Lua", run_lua, 4},
    {"nested", "provider", "create, one Lua state, destroy", run_nested, 1000},
#ifdef USE_SHARED_MEMORY
    {"open", "provider", "open and close a block", run_open, 300000},
    {"open-no-fd", "provider", "the same with fd -1", run_open_without_descriptor, 1000000},
#endif
};

static void list_rows(void) {
  for (const row_t *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++)
    printf("{\"name\": \"%s\", \"group\": \"%s\", \"title\": \"%s\"}\n", row->name, row->group,
           row->title);
}

static const row_t *find_row(const char *name) {
  for (const row_t *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++)
    if (strcmp(row->name, name) == 0) return row;
  return NULL;
}

static void measure(const row_t *row, double scale, double time_cap) {
  stopwatch_t watch = {.planned = (uint64_t)ceil((double)row->operations * scale),
                       .time_cap = time_cap};
  allocator_start();
  row->run(&watch);
  uint64_t done = watch.done;
  printf("{\"nanoseconds\": %.3f, \"peak_bytes\": %zu, \"operations\": %" PRIu64
         ", \"capped\": %s, \"lent_bytes\": %zu}\n",
         watch.elapsed * 1e9 / (double)done, peak_resident_bytes(), done,
         done < watch.planned ? "true" : "false", peak_lent_bytes);
}

int main(int argc, char **argv) {
  const char *command = argc > 1 ? argv[1] : "";
  const row_t *row = find_row(command);
  double scale = argc > 2 ? atof(argv[2]) : 1;
  double time_cap = argc > 3 ? atof(argv[3]) : INFINITY;

  if (strcmp(command, "--list") == 0) {
    list_rows();
  } else if (strcmp(command, "--version") == 0) {
    allocator_print_version();
  } else if (row && scale > 0 && isfinite(scale) && time_cap > 0) {
    measure(row, scale, time_cap);
  } else {
    fprintf(stderr, "usage: %s --list | --version | ROW [WORK_SCALE [TIME_CAP_SECONDS]]\n",
            argv[0]);
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
