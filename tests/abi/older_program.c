// Compiled against a pool.h whose structs older_structs.rs has cut short.
#undef NDEBUG
#include <assert.h>
#include <older_pool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

_Static_assert(sizeof(pool_options_t) == 48 && sizeof(provider_ops_t) == 64, "today's header");

#define OK(call) assert(POOL_CHECK(call) == POOL_SUCCESS)

// A struct that ends where an untouchable page begins, so that using a newer field crashes.
#define OLDER(type, ...) \
  ((type *)at_page_end(&(type){.struct_size = sizeof(type), __VA_ARGS__}, sizeof(type)))

static void *at_page_end(const void *value, size_t size) {
  size_t page = sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  return memcpy(pages + page - size, value, size);
}

static void use_and_destroy(provider_t *provider) {
  int user;
  pool_t *pool;
  OK(pool_create(provider, OLDER(pool_options_t, .name = "old", .limit = 32 << 20, .user = &user),
                 &pool));
  char *block = pool_calloc(pool, 1, 64);
  assert(block && block[63] == 0);

  pool_stats_t *stats = OLDER(pool_stats_t);
  OK(pool_get_stats(pool, stats));
  assert(stats->struct_size == sizeof *stats && stats->live_blocks == 1 && stats->live_bytes == 64);

  pool_block_info_t *info = OLDER(pool_block_info_t);
  OK(pool_get_block_info(block + 1, info));
  assert(info->pool == pool && info->pool_user == &user && info->block == block);

  // This is where the library would call on_pressure.
  assert(!pool_malloc(pool, 64 << 20) && strstr(exception_get_what(), "on pool \"old\""));
  exception_info_t *failure = OLDER(exception_info_t);
  OK(exception_get_info(failure));
  assert(failure->code == POOL_ERROR_LIMIT_EXCEEDED && failure->pool == pool);

  OK(pool_free(pool, block));
  OK(pool_trim(pool, 0));
  OK(pool_destroy(pool));
  OK(provider_destroy(provider));
}

static pool_result_t take(void *held, size_t size, size_t alignment, void **out,
                          pool_native_error_t *error) {
  (void)error;
  assert(posix_memalign(out, alignment, size) == 0);
  *(size_t *)held += size;
  return POOL_SUCCESS;
}

static pool_result_t give_back(void *held, void *ptr, size_t size, pool_native_error_t *error) {
  (void)error;
  free(ptr);
  *(size_t *)held -= size;
  return POOL_SUCCESS;
}

int main(void) {
  provider_t *provider, *inner;
  size_t held = 0;
  provider_ops_t *ops = OLDER(provider_ops_t, .flags = PROVIDER_FLAG_HOST_ACCESSIBLE, .alloc = take,
                              .free = give_back);
  OK(provider_create(ops, &held, &provider));
  use_and_destroy(provider);
  assert(held == 0);

  static char buffer[128 << 20];
  OK(provider_create_fixed(buffer, sizeof buffer, OLDER(provider_fixed_options_t), &provider));
  use_and_destroy(provider);

  OK(provider_create_shared_memory(NULL, OLDER(provider_file_options_t), &provider));
  use_and_destroy(provider);

  OK(provider_create_os(OLDER(provider_os_options_t), &inner));
  OK(provider_create_fallback(&inner, 1, OLDER(provider_options_t), &provider));
  use_and_destroy(provider);

  void *memory;
  OK(provider_create_faulty(inner, OLDER(provider_faulty_options_t, .name = "flaky"), &provider));
  assert(provider_alloc(provider, 4096, 0, &memory) == POOL_ERROR_OUT_OF_MEMORY);
  assert(strstr(exception_get_what(), "\"flaky\"") && strstr(exception_get_what(), "injected"));
  return puts("passed") == EOF;
}
