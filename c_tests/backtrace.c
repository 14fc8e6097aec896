// The stack at the failure, with the C caller's function, file and line.
#include "support/fixtures.h"

static int failing_line;

// The check after each call keeps it from being a tail call, which leaves no frame.
__attribute__((noinline)) static void free_a_stranger(void *pool) {
  CHECK_NE((failing_line = __LINE__, pool_free(pool, &pool)), POOL_SUCCESS);
}

__attribute__((noinline)) static void ask_for_too_much(void *pool) {
  CHECK((failing_line = __LINE__, !pool_malloc(pool, 2 * MIB)));
}

// The line of the backtrace that names `function`.
static const char *frame_of(const char *function) {
  const char *full = exception_get_what_with_backtrace();
  CHECK_CONTAINS(full, function);
  const char *frame = strstr(full, function);
  return strndup(frame, strcspn(frame, "\n") + 1);
}

// The message comes first, and has no stack of its own.
static void check_frame(const char *function) {
  const char *what = exception_get_what();
  CHECK_LACKS(what, "\n");
  CHECK_EQ(strncmp(exception_get_what_with_backtrace(), text("%s\n", what), strlen(what) + 1), 0);
  CHECK_CONTAINS(frame_of(function), text("%s:%d\n", basename(__FILE__), failing_line));
}

TEST(names_the_callers_function_file_and_line) {
  pool_t *pool = new_pool(new_mock(.capacity = MIB)->provider);
  free_a_stranger(pool);
  check_frame("free_a_stranger");
  CHECK_CONTAINS(frame_of(__func__), basename(__FILE__));
  ask_for_too_much(pool);
  check_frame("ask_for_too_much");
  CHECK_LACKS(exception_get_what_with_backtrace(), "free_a_stranger");
}

static void fail_and_check(void *unused) {
  free_a_stranger(unused);
  check_frame("free_a_stranger");
  CHECK_LACKS(exception_get_what_with_backtrace(), "run_test");
}

TEST(is_that_of_the_failing_thread) { on_new_thread(fail_and_check, NULL); }

__attribute__((noinline)) static void recurse(int depth) {
  depth ? recurse(depth - 1) : free_a_stranger(NULL);
  CHECK_EQ(exception_get_code(), POOL_ERROR_INVALID_POINTER);
}

TEST(a_deep_stack_keeps_its_innermost_frames) {
  recurse(2000);
  check_frame("free_a_stranger");
}

TEST(capture_can_be_turned_off_and_on) {
  free_a_stranger(NULL);
  check_frame("free_a_stranger");
  exception_set_backtrace_capture(false);
  free_a_stranger(NULL);
  CHECK_TEXT(exception_get_what_with_backtrace(), exception_get_what());
  exception_set_backtrace_capture(true);
  free_a_stranger(NULL);
  check_frame("free_a_stranger");
}

TEST(capture_can_be_turned_off_by_the_environment) {
  FOR_EACH(enabled, 0, 1) {
    setenv("POOL_BACKTRACE", enabled ? "1" : "0", true);
    void *library = load_fresh_library();
    CHECK_EQ(SYMBOL(library, pool_trim)(NULL, 0), POOL_ERROR_INVALID_ARGUMENT);
    const char *full = SYMBOL(library, exception_get_what_with_backtrace)();
    CHECK_CONTAINS(full, "pool is NULL");
    CHECK_EQ(strstr(full, __func__) != NULL, enabled);
  }
}
