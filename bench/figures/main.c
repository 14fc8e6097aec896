/* Measures the named figures, or all, each in a process of its own, and prints a Markdown table.
 * A missed target is shown; only a figure that could not be measured fails the run. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "figures/figures.h"
#include "support/units.h"

typedef struct {
  const char *name;
  void (*measure)(void);
} figure_t;

static const figure_t FIGURES[] = {
    {"device-churn", measure_device_churn},
    {"device-reuse", measure_device_reuse},
    {"fixed-buffer", measure_fixed_buffer},
    {"many-pools", measure_many_pools},
    {"trim", measure_trim},
    {"vector", measure_vector},
    {"failure", measure_failure},
    {"batch-calls", measure_batch_calls},
    {"profile", measure_profile},
    {"spare-bytes", measure_spare_bytes},
    {"eviction", measure_eviction},
    {"device-sleepers", measure_device_sleepers},
    {"device-herd", measure_device_herd},
};

static void report(const char *what, double measured, const char *relation, double target,
                   const char *unit, bool met) {
  printf("| %s | %.4g%s | %s %g%s | %s |\n", what, measured, unit, relation, target, unit,
         met ? "yes" : "**no**");
}

void report_under(const char *what, double measured, double target, const char *unit) {
  report(what, measured, "under", target, unit, measured < target);
}

void report_at_most(const char *what, double measured, double target, const char *unit) {
  report(what, measured, "at most", target, unit, measured <= target);
}

void report_at_least(const char *what, double measured, double target, const char *unit) {
  report(what, measured, "at least", target, unit, measured >= target);
}

/* The parent never calls the library, so every child finds it untouched. */
static bool measure_in_child(const figure_t *figure) {
  fflush(stdout);
  pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    figure->measure();
    exit(EXIT_SUCCESS);
  }
  int status;
  REQUIRE(waitpid(child, &status, 0) == child);
  if (status != 0)
    printf("| %s | %s | | **no** |\n", figure->name,
           WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "failed");
  return status == 0;
}

static const figure_t *find_figure(const char *name) {
  for (size_t i = 0; i < COUNT_OF(FIGURES); i++)
    if (strcmp(FIGURES[i].name, name) == 0) return &FIGURES[i];
  fprintf(stderr, "no figure \"%s\"; choose from:", name);
  for (size_t i = 0; i < COUNT_OF(FIGURES); i++) fprintf(stderr, " %s", FIGURES[i].name);
  fputc('\n', stderr);
  exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
  puts("| Figure | Measured | Target | Met |\n|---|--:|--:|---|");
  bool measured = true;
  for (int i = 1; i < argc; i++) measured &= measure_in_child(find_figure(argv[i]));
  if (argc == 1)
    for (size_t i = 0; i < COUNT_OF(FIGURES); i++) measured &= measure_in_child(&FIGURES[i]);
  return measured ? EXIT_SUCCESS : EXIT_FAILURE;
}
