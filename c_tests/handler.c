// The process's error handler.
#include <execinfo.h>

#include "support/fixtures.h"

TEST(hears_each_failure_once_with_what_the_record_has) {
  mock_t *mock = new_mock(.capacity = MIB);
  pool_t *pool = new_pool(mock->provider);
  heard_t *heard = listen_for_failures();
  check_sound(pool);
  CHECK_EQ(heard->count, 0);
  CHECK_NO_BLOCK(pool_malloc(pool, GIB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(heard->count, 1);
  exception_info_t recorded = last_failure();
  CHECK_EQ(memcmp(&heard->last, &recorded, sizeof recorded), 0);
  CHECK_FAILS(pool_free(pool, &pool), POOL_ERROR_INVALID_POINTER);
  CHECK_EQ(heard->count, 2);
  CHECK_EQ(heard->last.code, POOL_ERROR_INVALID_POINTER);
}

TEST(can_be_replaced_and_removed) {
  heard_t *first = listen_for_failures(), *second = listen_for_failures();
  pool_trim(NULL, 0);
  exception_set_handler(NULL, NULL);
  pool_trim(NULL, 0);
  CHECK(first->count == 0 && second->count == 1);
}

static void *callers_return_address;

__attribute__((noinline)) static void make_failing_call(void *unused) {
  callers_return_address = __builtin_return_address(0);
  CHECK_FAILS(pool_trim(unused, 0), POOL_ERROR_INVALID_ARGUMENT);
}

static void look_for_caller(void *found, const exception_info_t *info) {
  void *frames[100];
  for (int i = backtrace(frames, COUNT(frames)); i-- > 0;) {
    *(bool *)found |= frames[i] == callers_return_address;
  }
  CHECK_TEXT(exception_get_what(), info->what);
  CHECK_CONTAINS(exception_get_what_with_backtrace(), "make_failing_call");
}

TEST(runs_with_the_failing_call_on_its_stack_and_can_read_the_record) {
  bool found = false;
  exception_set_handler(look_for_caller, &found);
  on_new_thread(make_failing_call, NULL);
  CHECK(found);
}

static void use_pool(void *pool) { check_sound(pool); }

static void call_the_library(void *calls, const exception_info_t *info) {
  ++*(int *)calls;
  check_sound(info->pool);
  on_new_thread(use_pool, info->pool);
  exception_set_handler(call_the_library, calls);
  exception_clear();
  CHECK_FAILS(pool_trim(NULL, 0), POOL_ERROR_INVALID_ARGUMENT);
  errno = EDOM;
}

TEST(may_call_the_library_and_fail_without_hearing_of_it) {
  mock_t *mock = new_mock(.capacity = 16 * MIB);
  pool_t *pool = new_pool(mock->provider);
  int calls = 0;
  exception_set_handler(call_the_library, &calls);
  CHECK_NO_BLOCK(pool_malloc(pool, GIB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(errno, ENOMEM);
  CHECK_EQ(calls, 1);
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(provider_get_last_failed(), mock->provider);
  CHECK_LACKS(exception_get_what_with_backtrace(), "call_the_library at");
}

static void allocate_too_much(void *pool, const exception_info_t *info) {
  (void)info;
  CHECK_NO_BLOCK(pool_malloc(pool, GIB), POOL_ERROR_OUT_OF_MEMORY);
}

TEST(its_own_failures_change_nothing_that_the_caller_can_ask) {
  pool_t *pool = new_pool(new_mock(.capacity = MIB)->provider);
  CHECK_NO_BLOCK(pool_aligned_malloc(pool, 8, 3), POOL_ERROR_INVALID_ALIGNMENT);
  exception_set_handler(allocate_too_much, pool);
  CHECK_FAILS(pool_free(pool, &pool), POOL_ERROR_INVALID_POINTER);
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_INVALID_ALIGNMENT);
  CHECK_EQ(provider_get_last_failed(), NULL);
}
