// Nothing reaches stderr unless it was asked for.
#include "support/fixtures.h"

TEST(failures_are_silent_by_default) {
  take_stderr();
  pool_t *pool = new_pool(new_mock(.capacity = MIB)->provider);
  CHECK_NO_BLOCK(pool_malloc(pool, GIB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_FAILS(pool_free(pool, &pool), POOL_ERROR_INVALID_POINTER);
  BLOCK(pool_malloc(pool, 8));
  CHECK_OK(pool_destroy(pool));
  CHECK_TEXT(take_stderr(), "");
}

TEST(a_function_turns_printing_on_and_off) {
  take_stderr();
  exception_set_printing(true);
  pool_t *pool = new_pool(new_mock(.capacity = MIB)->provider, .name = "%n%s");
  check_sound(pool);
  CHECK_TEXT(take_stderr(), "");
  CHECK_NO_BLOCK(pool_malloc(pool, GIB), POOL_ERROR_OUT_OF_MEMORY);
  const char *printed = take_stderr();
  CHECK_TEXT(printed, text("libpool: %s\n", exception_get_what_with_backtrace()));
  CHECK_CONTAINS(printed, __func__);
  exception_set_printing(false);
  CHECK_NO_BLOCK(pool_malloc(pool, GIB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_TEXT(take_stderr(), "");
}

static const char *printed_with_variable(const char *value) {
  setenv("POOL_PRINT_ERRORS", value, true);
  setenv("POOL_BACKTRACE", "0", true);
  take_stderr();
  CHECK_EQ(SYMBOL(load_fresh_library(), pool_trim)(NULL, 0), POOL_ERROR_INVALID_ARGUMENT);
  return take_stderr();
}

TEST(the_environment_turns_printing_on) {
  CHECK_TEXT(printed_with_variable("1"), "libpool: pool_trim(0): pool is NULL.\n");
  CHECK_TEXT(printed_with_variable("0"), "");
  CHECK_TEXT(printed_with_variable(""), "");
  CHECK_TEXT(printed_with_variable("2"),
             "libpool: POOL_PRINT_ERRORS is \"2\", but must be 0 or 1\n");
}

TEST(a_closed_stderr_changes_neither_the_result_nor_errno) {
  close(STDERR_FILENO);
  exception_set_backtrace_capture(false);
  exception_set_printing(true);
  CHECK_NO_BLOCK(pool_malloc(new_pool(NULL), SIZE_MAX), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(errno, ENOMEM);
  CHECK_FAILS(pool_free(NULL, UNTOUCHED), POOL_ERROR_INVALID_POINTER);
  CHECK_EQ(errno, ENOMEM);
}

TEST(pool_check_makes_the_call_once_and_prints_only_a_failure) {
  pool_t *pool = new_pool(NULL);
  size_t calls = 0;
  take_stderr();
  CHECK_OK(POOL_CHECK(pool_trim(pool, calls++)));
  CHECK_TEXT(take_stderr(), "");
  int line = __LINE__ + 1;
  pool_result_t result = POOL_CHECK(pool_trim(0, calls++));
  CHECK_EQ(result, POOL_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(calls, 2);
  CHECK_TEXT(take_stderr(),
             text("%s:%d: pool_trim(0, calls++) failed with POOL_ERROR_INVALID_ARGUMENT: "
                  "pool_trim(1): pool is NULL.\n",
                  __FILE__, line));
}
