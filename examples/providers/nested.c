/* A budget within a budget: a request's pool draws from the server's. */
#include <pool.h>

int main(void) {
  pool_options_t outer = {.struct_size = sizeof outer, .name = "server", .limit = 8 << 20};
  pool_options_t inner = {.struct_size = sizeof inner, .name = "request", .limit = 4 << 20};
  pool_t *server, *request;
  provider_t *provider;
  if (POOL_CHECK(pool_create(NULL, &outer, &server))) return 1;
  if (POOL_CHECK(provider_create_from_pool(server, NULL, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, &inner, &request))) return 1;

  if (!pool_malloc(request, 1000)) return POOL_CHECK(exception_get_code());

  /* Once the server is nearly full, its limit stops what the request's own would allow. */
  if (!pool_malloc(server, 6 << 20)) return POOL_CHECK(exception_get_code());
  if (pool_malloc(request, 3 << 20)) return 1;
  puts(exception_get_what());
  if (exception_get_code() != POOL_ERROR_LIMIT_EXCEEDED) return 1;

  /* The inner pool goes first: a parent cannot be destroyed while its memory is lent. */
  return POOL_CHECK(pool_destroy(request)) || POOL_CHECK(provider_destroy(provider)) ||
         POOL_CHECK(pool_destroy(server));
}
