// A message names the call, the object, the numbers, the cause and the way out.
#include "support/fixtures.h"

TEST(a_provider_failure) {
  pool_t *pool = new_pool(new_mock(.name = "gpu0", .capacity = 200 * MIB)->provider,
                          .name = "frames", .chunk_size = 192 * MIB);
  BLOCK(pool_malloc(pool, 130 * MIB));
  CHECK(!pool_malloc(pool, 80 * MIB));
  CHECK_TEXT(
      exception_get_what(),
      "pool_malloc(83886080) on pool \"frames\": provider \"gpu0\" failed to allocate 80 MiB: "
      "device full (native code 2). Pool holds 192 MiB, 130 MiB live, largest free block 62 MiB.");
}

TEST(a_limit) {
  pool_t *pool = new_pool(new_mock(.host = true)->provider, .name = "cache", .limit = 4 * MIB);
  BLOCK(pool_malloc(pool, 3 * MIB));
  CHECK(!pool_calloc(pool, 2, MIB));
  CHECK_TEXT(
      exception_get_what(),
      "pool_calloc(2, 1048576) on pool \"cache\": 2 MiB more would pass the pool's limit of 4 MiB; "
      "free blocks or raise it with pool_set_limit. Pool holds 4 MiB, 3 MiB live, largest free "
      "block 1 MiB.");
}

TEST(purged_memory_is_not_called_a_free_block) {
  pool_t *pool = new_pool(NULL, .chunk_size = 32 * MIB);
  BLOCK(pool_malloc(pool, 3 * MIB));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_OK(pool_set_limit(pool, 4 * MIB));
  CHECK_NO_BLOCK(pool_malloc(pool, 2 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_CONTAINS(exception_get_what(), "Pool holds 3 MiB, 3 MiB live");
  CHECK_LACKS(exception_get_what(), "largest free block 29 MiB");
}

TEST(bad_frees) {
  pool_t *pool = new_pool(NULL, .name = "nodes");
  char *block = BLOCK(pool_malloc(pool, 64));
  CHECK_FAILS(pool_free(pool, block + 8), POOL_ERROR_INVALID_POINTER);
  CHECK_TEXT(exception_get_what(), text("pool_free(%p) on pool \"nodes\": the address is 8 bytes "
                                        "into the block of 64 bytes at %p; "
                                        "pass the block's own address.",
                                        block + 8, block));
  CHECK_OK(pool_free(pool, block));
  CHECK_FAILS(pool_free(pool, block), POOL_ERROR_DOUBLE_FREE);
  CHECK_TEXT(
      exception_get_what(),
      text("pool_free(%p) on pool \"nodes\": the block at %p is already free.", block, block));
}

TEST(a_bad_free_with_a_null_pool_names_the_pool_that_holds_the_address) {
  pool_t *pool = new_pool(NULL, .name = "nodes");
  void *block = BLOCK(pool_malloc(pool, 64));
  CHECK_OK(pool_free(NULL, block));
  CHECK_FAILS(pool_free(NULL, block), POOL_ERROR_DOUBLE_FREE);
  CHECK_CONTAINS(exception_get_what(), "pool \"nodes\"");
  CHECK_EQ(last_failure().pool, pool);
}

TEST(bad_arguments) {
  CHECK(!pool_malloc(NULL, 8));
  CHECK_TEXT(exception_get_what(), "pool_malloc(8): pool is NULL.");
  pool_t *unnamed = new_pool(NULL);
  CHECK(!pool_aligned_malloc(unnamed, 8, 24));
  CHECK_TEXT(
      exception_get_what(),
      text("pool_aligned_malloc(8, 24) on pool %p: alignment is 24, but must be a power of two, "
           "up to 2^40.",
           (void *)unnamed));
}

static const char *message_naming(const char *name) {
  pool_t *pool = new_pool(new_mock(.name = name, .capacity = 1)->provider, .name = name);
  CHECK_NO_BLOCK(pool_malloc(pool, 8), POOL_ERROR_OUT_OF_MEMORY);
  return exception_get_what();
}

static void check_name_reads_as(const char *name, const char *shown) {
  CHECK_CONTAINS(message_naming(name),
                 text("on pool \"%s\": provider \"%s\" failed", shown, shown));
  char copy[1024];
  exception_copy_what(copy, sizeof copy);
  CHECK_TEXT(copy, exception_get_what());
}

TEST(any_name_stays_text_on_one_line) {
  check_name_reads_as("%s%n{}{0}", "%s%n{}{0}");
  check_name_reads_as("a\nlibpool: b\r\x1b[0m", "a\\nlibpool: b\\r\\u{1b}[0m");
  check_name_reads_as("say \"x\" \\", "say \\\"x\\\" \\\\");
  check_name_reads_as("caf\xc3\xa9 \xff\xc3", "caf\xc3\xa9 \\xff\\xc3");
}

TEST(a_long_name_is_cut_to_79_bytes_between_characters) {
  check_name_reads_as(text("%05000d", 0), text("%079d", 0));
  check_name_reads_as(text("%078d\xc3\xa9", 0), text("%078d", 0));
}

TEST(the_longest_names_leave_room_for_the_cause) {
  char name[200] = "";
  memset(name, 0x1b, sizeof name - 1);
  CHECK_LT(strlen(message_naming(name)), sizeof last_failure().what);
  CHECK_CONTAINS(exception_get_what(), "device full");
}
