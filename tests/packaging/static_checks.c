// What depends on how libpool is linked: constructors, unwinding, TLS and fork handlers.
#undef NDEBUG
#include <assert.h>
#include <errno.h>
#include <pool.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pool_t *pool;

// Runs before libpool's own constructor, which comes later on the link line.
__attribute__((constructor)) static void create_early(void) {
  pool_options_t options = {.struct_size = sizeof options, .name = "early", .limit = 64 << 20};
  assert(pool_create(NULL, &options, &pool) == POOL_SUCCESS);
}

__attribute__((noinline)) static void check_error_and_backtrace(void) {
  assert(!pool_malloc(pool, 128 << 20) && errno == ENOMEM);
  assert(exception_get_code() == POOL_ERROR_LIMIT_EXCEEDED);
  assert(strstr(exception_get_what(), "on pool \"early\""));
  const char *trace = exception_get_what_with_backtrace();
  assert(strstr(trace, "#0 check_error_and_backtrace at ") && strstr(trace, "static_checks.c:"));
}

static void *allocate(void *unused) {
  (void)unused;
  assert(exception_get_code() == POOL_SUCCESS);
  return pool_malloc(pool, 100);
}

static void check_threads_have_their_own_errors(void) {
  pthread_t thread;
  void *block;
  assert(pthread_create(&thread, NULL, allocate, NULL) == 0 && pthread_join(thread, &block) == 0);
  assert(block && pool_free(pool, block) == POOL_SUCCESS);
  assert(pool_free(pool, block) == POOL_ERROR_DOUBLE_FREE);
}

// Only a fork handler can tell the child that the shared pool is not its own.
static void check_fork_handlers(void) {
  provider_t *provider;
  pool_t *shared;
  assert(provider_create_shared_memory(NULL, NULL, &provider) == POOL_SUCCESS);
  assert(pool_create(provider, NULL, &shared) == POOL_SUCCESS && pool_malloc(shared, 8));
  pid_t child = fork();
  if (child == 0) {
    assert(!pool_malloc(shared, 8) && exception_get_code() == POOL_ERROR_INVALID_STATE);
    assert(pool_malloc(pool, 8));
    _exit(0);
  }
  int status;
  assert(waitpid(child, &status, 0) == child && status == 0);
  assert(pool_malloc(shared, 8));
}

int main(void) {
  check_error_and_backtrace();
  check_threads_have_their_own_errors();
  check_fork_handlers();
  return puts("passed") == EOF;
}
