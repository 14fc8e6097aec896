// A failure says what kind of number its native code is.
#include "support/fixtures.h"

static pool_result_t returned;

static pool_result_t refuse(void *user, size_t size, size_t alignment, void **out,
                            pool_native_error_t *error) {
  (void)user, (void)size, (void)alignment, (void)out;
  *error = (pool_native_error_t){ENOSPC, "no room"};
  return returned;
}

static provider_t *refusing_provider(void) {
  mock_t *mock = new_mock(.host = true);
  provider_ops_t ops = mock_ops(mock);
  ops.alloc = refuse;
  provider_t *provider;
  CHECK_OK(provider_create(&ops, mock, &provider));
  return provider;
}

static void check_native(int32_t code, uint32_t kind) {
  CHECK_EQ(last_failure().native_code, code);
  CHECK_EQ(last_failure().native_kind, kind);
}

TEST(a_providers_callback_says_whether_its_code_is_an_errno) {
  provider_t *direct = refusing_provider(), *nested, *chain;
  CHECK_OK(provider_create_from_pool(new_pool(direct), NULL, &nested));
  CHECK_OK(provider_create_fallback((provider_t *[]){direct, nested}, 2, NULL, &chain));
  FOR_EACH(provider, (size_t)direct, (size_t)nested, (size_t)chain) {
    pool_t *pool = new_pool((provider_t *)provider);
    returned = POOL_ERROR_OUT_OF_MEMORY;
    CHECK_NO_BLOCK(pool_malloc(pool, 1), POOL_ERROR_OUT_OF_MEMORY);
    check_native(ENOSPC, POOL_NATIVE_OTHER);
    returned |= POOL_WITH_ERRNO;
    CHECK_NO_BLOCK(pool_malloc(pool, 1), POOL_ERROR_OUT_OF_MEMORY);
    check_native(ENOSPC, POOL_NATIVE_ERRNO);
    CHECK_CONTAINS(exception_get_what(), "no room (errno 28)");
  }
}

TEST(a_fatal_error_may_have_an_errno) {
  pool_t *pool = new_pool(refusing_provider());
  returned = PROVIDER_ERROR_FATAL | POOL_WITH_ERRNO;
  for (int i = 0; i < 2; i++, returned = POOL_ERROR_OUT_OF_MEMORY) {
    CHECK_NO_BLOCK(pool_malloc(pool, 1), POOL_ERROR_PROVIDER_SPECIFIC);
    check_native(ENOSPC, POOL_NATIVE_ERRNO);
  }
}

TEST(a_result_with_every_bit_set_claims_no_errno) {
  returned = -1;
  CHECK_NO_BLOCK(pool_malloc(new_pool(refusing_provider()), 1), POOL_ERROR_PROVIDER_SPECIFIC);
  check_native(ENOSPC, POOL_NATIVE_OTHER);
}

TEST(the_librarys_own_failures_have_an_errno_or_no_code) {
  pool_t *pool = new_pool(NULL);
  CHECK_FAILS(pool_save_report(pool, POOL_REPORT_JSON, "/no/such/folder/file"), POOL_ERROR_IO);
  check_native(ENOENT, POOL_NATIVE_ERRNO);
  CHECK_FAILS(pool_free(pool, &pool), POOL_ERROR_INVALID_POINTER);
  check_native(0, POOL_NATIVE_OTHER);
}
