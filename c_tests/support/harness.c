#include "harness.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WATCHDOG_SECONDS = 120 };

// None is 0 or 1, so a test that something else ends early does not pass.
typedef enum { PASSED = 70, FAILED, SKIPPED } outcome_t;

typedef struct test_t {
  char *name;
  void (*body)(void);
  struct test_t *next;
} test_t;

static test_t *tests, **end_of_tests = &tests;
static char current_case[256];

void harness_register(const char *file, const char *name, void (*body)(void)) {
  const char *topic = basename(file);
  test_t *test = calloc(1, sizeof *test);
  if (!test || asprintf(&test->name, "%.*s.%s", (int)strcspn(topic, "."), topic, name) < 0) abort();
  test->body = body;
  *end_of_tests = test;
  end_of_tests = &test->next;
}

void note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(current_case, sizeof current_case, format, arguments);
  va_end(arguments);
}

// Prints to stdout, because tests redirect stderr.
void harness_fail(const char *file, int line, const char *format, ...) {
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
  va_list arguments;
  va_start(arguments, format);
  printf("  %s:%d: ", file, line);
  vprintf(format, arguments);
  va_end(arguments);
  printf("\n");
  if (*current_case) printf("  case: %s\n", current_case);
  if (*exception_get_what()) printf("  last error: %s\n", exception_get_what());
  _exit(FAILED);
}

void skip(const char *reason) {
  printf("  %s\n", reason);
  _exit(SKIPPED);
}

void *harness_check_block(const char *file, int line, const char *call, void *block) {
  if (!block) harness_fail(file, line, "%s gave NULL", call);
  return block;
}

void harness_check_failure(const char *file, int line, const char *call, pool_result_t result,
                           pool_result_t wanted) {
  if (result == wanted) result = exception_get_code();
  if (result != wanted) {
    harness_fail(file, line, "%s gave %s, not %s", call, pool_result_name(result),
                 pool_result_name(wanted));
  }
  if (strncmp(exception_get_what(), call, strcspn(call, "(")) != 0) {
    harness_fail(file, line, "the message is not about %s", call);
  }
}

// An emulated machine needs longer.
static unsigned watchdog_seconds(void) {
  const char *seconds = getenv("POOL_TEST_WATCHDOG");
  return seconds ? atoi(seconds) : WATCHDOG_SECONDS;
}

static outcome_t run_forked(void (*body)(void *), void *argument) {
  pid_t child = fork();
  if (child == 0) {
    alarm(watchdog_seconds());
    body(argument);
    // Not _exit: a test may have left checks for atexit.
    exit(PASSED);
  }
  int status;
  if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) {
    printf("  cannot run a process: %s\n", strerror(errno));
  } else if (WIFSIGNALED(status)) {
    printf("  %s\n", WTERMSIG(status) == SIGALRM ? "Timed out" : strsignal(WTERMSIG(status)));
  } else if (WEXITSTATUS(status) < PASSED || WEXITSTATUS(status) > SKIPPED) {
    printf("  Exited early with status %d\n", WEXITSTATUS(status));
  } else {
    return WEXITSTATUS(status);
  }
  return FAILED;
}

void in_child(void (*body)(void *), void *argument) {
  if (run_forked(body, argument) != PASSED) FAIL("the child failed");
}

static void run_test(void *test) { ((test_t *)test)->body(); }

static bool is_selected(const test_t *test, char **filters) {
  bool selected = !*filters;
  for (; *filters; filters++) selected |= strstr(test->name, *filters) != NULL;
  return selected;
}

int main(int argc, char **argv) {
  (void)argc;
  setvbuf(stdout, NULL, _IOLBF, 0);
  int passed = 0, failed = 0, skipped = 0;
  for (test_t *test = tests; test; test = test->next) {
    if (!is_selected(test, argv + 1)) continue;
    outcome_t outcome = run_forked(run_test, test);
    passed += outcome == PASSED;
    failed += outcome == FAILED;
    skipped += outcome == SKIPPED;
    printf("%s %s\n", outcome == PASSED ? "ok  " : outcome == FAILED ? "FAIL" : "skip", test->name);
  }
  // A mistyped filter must not look like success.
  bool ran_none = passed + failed + skipped == 0;
  if (ran_none) printf("No test matches.\n");
  printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
  return failed || ran_none ? EXIT_FAILURE : EXIT_SUCCESS;
}
