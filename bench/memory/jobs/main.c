/* Runs one job on whichever malloc is preloaded, or with --list, describes them all. */
#include <string.h>

#include "memory/jobs/jobs.h"
#include "memory/jobs/outcome.h"

typedef struct {
  const char *name;
  void (*run)(void);
  unsigned most_gib; /* what a wasteful allocator may hold, which limits how many run at once */
  const char *title;
} job_t;

static const job_t JOBS[] = {
    {"sparse", run_sparse, 2, "1,000 buffers of 1 MiB, 8 KiB used of each"},
    {"calloc", run_calloc, 2, "950 MiB barely used, made 20 times"},
    {"realloc-quarters", run_realloc_quarters, 4, "grown to 645 MiB, shrunk to 1"},
    {"realloc-steps", run_realloc_steps, 4, "grown to 640 MiB by 1 MiB, shrunk to 1"},
    {"idle-large", run_idle_large, 1, "512 MiB of 1 MiB blocks freed"},
    {"idle-small", run_idle_small, 1, "512 MiB of small blocks freed in random order"},
    {"quiet", run_quiet, 1, "512 MiB of 2,000 B blocks freed, then 20 calls a second"},
    {"trim", run_trim, 1, "19 of 20 blocks of 100,000 B freed, then a trim"},
    {"fork", run_fork, 1, "1.5x RAM held untouched and freed, then a fork"},
    {"threads", run_threads, 1, "1,000 threads hold 8 small blocks each"},
    {"sleepers", run_sleepers, 2, "64 threads free all sizes and sleep, then a trim"},
    {"herd", run_herd, 3, "300 threads start together and hold 512 KiB each"},
    {"herd-small", run_herd_small, 3, "the same in blocks of up to 16 KiB"},
    {"phases", run_phases, 3, "700 MiB in six ranges of sizes in turn"},
    {"phases-survivors", run_phases_survivors, 4, "the same, and 1 block in 16 to 32 stays"},
    {"dense", run_dense, 1, "768 MiB written in full and kept"},
};

static void list_jobs(void) {
  for (const job_t *job = JOBS; job < JOBS + COUNT_OF(JOBS); job++)
    printf("{\"name\": \"%s\", \"title\": \"%s\", \"most_gib\": %u}\n", job->name, job->title,
           job->most_gib);
}

static const job_t *find_job(const char *name) {
  for (const job_t *job = JOBS; job < JOBS + COUNT_OF(JOBS); job++)
    if (strcmp(job->name, name) == 0) return job;
  return NULL;
}

int main(int argc, char **argv) {
  const char *argument = argc == 2 ? argv[1] : "";
  const job_t *job = find_job(argument);
  if (job) {
    start_job();
    job->run();
    print_usage();
  } else if (strcmp(argument, "--list") == 0) {
    list_jobs();
  } else {
    fprintf(stderr, "usage: %s JOB | --list\n", argv[0]);
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
