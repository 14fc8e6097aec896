/* Testing how a program copes: OS memory whose second allocation, and all after it, fail. */
#include <errno.h>
#include <pool.h>

int main(void) {
  provider_faulty_options_t options = {.struct_size = sizeof options,
                                       .calls = PROVIDER_CALL_ALLOC,
                                       .fail_at = 2,
                                       .result = POOL_ERROR_PROVIDER_SPECIFIC,
                                       .native_code = EIO,
                                       .message = "the bus timed out"};
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_faulty(NULL, &options, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  /* It is the provider's calls that count, so each block is large enough to need one. */
  if (!pool_malloc(pool, 64 << 20)) return POOL_CHECK(exception_get_code());
  if (pool_malloc(pool, 64 << 20)) return 1;

  exception_info_t info = {.struct_size = sizeof info};
  if (POOL_CHECK(exception_get_info(&info))) return 1;
  puts(info.what);
  if (info.code != POOL_ERROR_PROVIDER_SPECIFIC || info.native_code != EIO) return 1;

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
