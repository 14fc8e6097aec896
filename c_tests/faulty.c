// The wrapper that fails on cue, as a user's own tests would drive it.
#include "support/composed.h"

static size_t calls_of(const provider_t *provider) {
  size_t count;
  CHECK_OK(provider_get_faulty_calls(provider, &count));
  return count;
}

TEST(by_default_every_call_is_out_of_memory) {
  provider_t *faulty;
  CHECK_OK(provider_create_faulty(NULL, NULL, &faulty));
  CHECK_NO_BLOCK(pool_malloc(new_pool(faulty), 100), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_CONTAINS(exception_get_what(), "injected failure");
  CHECK_EQ(provider_get_last_failed(), faulty);
}

TEST(exactly_the_chosen_calls_fail_with_the_chosen_error) {
  char message[] = "cable pulled";
  mock_t *inner = new_mock();
  provider_t *faulty =
      new_faulty(inner->provider, .calls = PROVIDER_CALL_ALLOC, .fail_at = 3, .fail_count = 2,
                 .result = POOL_ERROR_PROVIDER_SPECIFIC, .native_code = -42, .message = message);
  *message = 0;
  FOR_EACH(nth, 1, 2, 3, 4, 5) {
    void *memory = NULL;
    CHECK_EQ(provider_alloc(faulty, PAGE, 0, &memory),
             nth == 3 || nth == 4 ? POOL_ERROR_PROVIDER_SPECIFIC : POOL_SUCCESS);
    CHECK_OK(provider_free(faulty, memory, PAGE));
    CHECK_EQ(calls_of(faulty), nth);
  }
  CHECK_EQ(inner->calls[MOCK_ALLOC], 3);
  const char *native;
  int32_t code;
  CHECK_OK(provider_get_last_native_error(faulty, &native, &code));
  CHECK_TEXT(native, "cable pulled");
  CHECK_EQ(code, -42);
}

// Returns the first failure of a life cycle that makes every kind of call.
static pool_result_t live(provider_t *provider) {
  exception_clear();
  pool_t *pool = new_pool(provider);
  void *block = pool_calloc(pool, 1, 100);
  pool_result_t result = block && (block = pool_realloc(pool, block, 300 * KIB)) &&
                                 pool_malloc(pool, 100) && !pool_free(pool, block)
                             ? pool_trim(pool, 0)
                             : exception_get_code();
  pool_result_t destroyed = pool_destroy(pool);
  return result ?: destroyed;
}

static mock_t *full_featured(void) {
  return new_mock(.commit = true, .purge = true, .copy = true, .fill = true);
}

TEST(each_kind_of_call_can_be_counted_and_failed_alone) {
  FOR_EACH(operation, MOCK_ALLOC, MOCK_FREE, MOCK_COMMIT, MOCK_PURGE, MOCK_COPY, MOCK_FILL) {
    uint64_t calls = (uint64_t[]){PROVIDER_CALL_ALLOC, PROVIDER_CALL_FREE, PROVIDER_CALL_COMMIT,
                                  PROVIDER_CALL_PURGE, PROVIDER_CALL_COPY, PROVIDER_CALL_FILL}[operation];
    mock_t *inner = full_featured();
    provider_t *counting = new_faulty(inner->provider, .calls = calls, .fail_at = SIZE_MAX);
    CHECK_OK(live(counting));
    CHECK_EQ(calls_of(counting), inner->calls[operation]);
    CHECK_EQ(live(new_faulty(inner->provider, .calls = calls, .native_code = 7,
                             .result = POOL_ERROR_PROVIDER_SPECIFIC)),
             POOL_ERROR_PROVIDER_SPECIFIC);
    CHECK_EQ(last_failure().native_code, 7);
    CHECK_EQ(inner->allocations, 0);
  }
}

TEST(trying_each_call_in_turn_ends_and_leaks_nothing) {
  mock_t *inner = full_featured();
  FOR_EACH(result, POOL_ERROR_OUT_OF_MEMORY, POOL_ERROR_PROVIDER_SPECIFIC, PROVIDER_ERROR_FATAL) {
    for (size_t nth = 1;; nth++) {
      note("result %zu from call %zu", result, nth);
      provider_t *faulty = new_faulty(inner->provider, .fail_at = nth, .result = result);
      pool_result_t outcome = live(faulty);
      CHECK_EQ(inner->allocations, 0);
      if (calls_of(faulty) < nth) {
        CHECK(outcome == POOL_SUCCESS && nth > 6);
        break;
      }
      CHECK_EQ(outcome, result == PROVIDER_ERROR_FATAL ? POOL_ERROR_PROVIDER_SPECIFIC : result);
    }
  }
}

TEST(the_inner_providers_own_failures_come_through) {
  mock_t *inner = new_mock(.capacity = MIB);
  pool_t *pool = new_pool(new_faulty(inner->provider, .fail_at = SIZE_MAX));
  CHECK_NO_BLOCK(pool_malloc(pool, 2 * MIB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(last_failure().native_code, MOCK_FULL);
  CHECK_CONTAINS(exception_get_what(), "device full");
}

TEST(bad_options_and_other_providers_are_refused) {
  provider_t *out;
  provider_faulty_options_t options = {.struct_size = sizeof options, .calls = 64};
  CHECK_FAILS(provider_create_faulty(NULL, &options, &out), POOL_ERROR_INVALID_ARGUMENT);
  options = (provider_faulty_options_t){.struct_size = sizeof options, .result = POOL_ERROR_IO};
  CHECK_FAILS(provider_create_faulty(NULL, &options, &out), POOL_ERROR_INVALID_ARGUMENT);
  size_t count;
  CHECK_FAILS(provider_get_faulty_calls(new_mock()->provider, &count), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(provider_get_faulty_calls(new_faulty(NULL), NULL), POOL_ERROR_INVALID_ARGUMENT);
}
