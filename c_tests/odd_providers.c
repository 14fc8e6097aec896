// Providers that ignore wishes, give nonsense, or break the rules.
#include "support/fixtures.h"

TEST(ignored_alignment_is_made_up_for) {
  FOR_EACH(skew, 1, 16, PAGE) {
    mock_t *mock = new_mock(.skew = skew);
    pool_t *pool = new_pool(mock->provider);
    check_sound(pool);
    FOR_EACH(alignment, 16, 4 * KIB, 64 * KIB, 2 * MIB, GIB)
      FOR_EACH(size, 100, 40 * MIB) {
        note("skew %zu, alignment %zu, size %zu", skew, alignment, size);
        void *block = BLOCK(pool_aligned_malloc(pool, size, alignment));
        CHECK_EQ((uintptr_t)block % alignment, 0);
        mock_view(mock, block, usable_size(pool, block));
      }
    CHECK_OK(pool_destroy(pool));
    CHECK_EQ(mock->allocations, 0);
  }
}

TEST(padding_for_ignored_alignment_respects_the_limit) {
  mock_t *mock = new_mock(.skew = PAGE);
  pool_t *pool = new_pool(mock->provider, .limit = 4 * MIB);
  CHECK_NO_BLOCK(pool_aligned_malloc(pool, MIB, 8 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_LE(mock->peak_backed, 4 * MIB);
  CHECK_EQ(mock->allocations, 0);
  BLOCK(pool_aligned_malloc(pool, MIB, 2 * MIB));
}

TEST(misaligned_memory_can_hold_bookkeeping) {
  mock_t *mock = new_mock(.host = true, .skew = 1, .granularity = 1);
  pool_t *pool = new_pool(NULL, .metadata_provider = mock->provider);
  free_all(pool, allocate_many(pool, 200000, 16));
  CHECK_OK(pool_destroy(pool));
  CHECK_EQ(mock->allocations, 0);
}

// What the scripted provider's alloc answers, whatever it is asked.
typedef struct {
  pool_result_t result;
  void *address;
  pool_native_error_t error;
} script_t;

static pool_result_t recite(void *user, size_t size, size_t alignment, void **out,
                            pool_native_error_t *error) {
  (void)size, (void)alignment;
  script_t *script = user;
  *out = script->address;
  *error = script->error;
  return script->result;
}

static pool_result_t forget(void *user, void *start, size_t size, pool_native_error_t *error) {
  (void)user, (void)size, (void)error;
  CHECK(start);
  return POOL_SUCCESS;
}

static pool_t *scripted_pool(script_t *script) {
  provider_ops_t ops = {.struct_size = sizeof ops, .alloc = recite, .free = forget};
  provider_t *provider;
  CHECK_OK(provider_create(&ops, script, &provider));
  return new_pool(provider, .chunk_size = MIB);
}

TEST(success_with_an_impossible_address_is_the_providers_failure) {
  FOR_EACH(address, 0, -PAGE) {
    pool_t *pool = scripted_pool(&(script_t){.address = (void *)address});
    CHECK_NO_BLOCK(pool_malloc(pool, MIB), POOL_ERROR_PROVIDER_SPECIFIC);
    CHECK_CONTAINS(exception_get_what(), "provider \"custom\"");
    CHECK_EQ(stats_of(pool).reserved_bytes, 0);
  }
}

TEST(device_addresses_may_be_anywhere) {
  FOR_EACH(address, PAGE, (size_t)1 << 56, (size_t)0xff00 << 48) {
    pool_t *pool = scripted_pool(&(script_t){.address = (void *)address});
    check_sound(pool);
    CHECK(is_inside(BLOCK(pool_malloc(pool, 8)), 8, (void *)address, MIB));
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(pools_a_multiple_of_four_gibibytes_apart_do_not_mix) {
  char *base = (char *)((size_t)1 << 56);
  script_t scripts[] = {{.address = base}, {.address = base + 4 * GIB}};
  pool_t *first = scripted_pool(&scripts[0]), *second = scripted_pool(&scripts[1]);
  blocks_t ours = allocate_many(first, 3000, 48), theirs = allocate_many(second, 3000, 48);
  CHECK_FAILS(pool_free(first, theirs.at[0]), POOL_ERROR_INVALID_POINTER);
  CHECK_FAILS(pool_free(second, ours.at[0]), POOL_ERROR_INVALID_POINTER);
  free_all(second, theirs);
  CHECK_EQ(stats_of(first).live_blocks, 3000);
  free_all(first, ours);
}

TEST(memory_that_overlaps_another_pools_is_refused) {
  pool_t *owner = new_pool(new_mock()->provider, .name = "owner", .chunk_size = 4 * MIB);
  char *block = BLOCK(pool_malloc(owner, 2 * MIB));
  // Across the chunk's start, across the block's end, in free memory, and across the chunk's end.
  FOR_EACH(offset, -PAGE, MIB + PAGE, 2 * MIB, 4 * MIB - PAGE) {
    pool_t *pool = scripted_pool(&(script_t){.address = block + offset});
    CHECK_NO_BLOCK(pool_malloc(pool, MIB), POOL_ERROR_PROVIDER_SPECIFIC);
    CHECK_CONTAINS(exception_get_what(), "overlap memory of pool \"owner\"");
    CHECK_OK(pool_destroy(pool));
  }
  CHECK_EQ(info_of(block).pool, owner);
  check_sound(owner);
}

TEST(the_same_memory_twice_is_refused) {
  pool_t *pool = scripted_pool(&(script_t){.address = map_memory(MIB, PROT_NONE)});
  void *block = BLOCK(pool_malloc(pool, MIB));
  CHECK_NO_BLOCK(pool_malloc(pool, MIB), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_OK(pool_free(pool, block));
}

TEST(any_other_result_is_provider_specific) {
  FOR_EACH(result, SIZE_MAX, POOL_ERROR_DOUBLE_FREE, POOL_ERROR_PANIC, 9999) {
    pool_t *pool = scripted_pool(&(script_t){.result = (pool_result_t)result});
    CHECK_NO_BLOCK(pool_malloc(pool, 8), POOL_ERROR_PROVIDER_SPECIFIC);
  }
}

TEST(a_native_message_needs_no_terminator) {
  script_t script = {.result = POOL_ERROR_PROVIDER_SPECIFIC, .error.code = INT32_MIN};
  memset(script.error.message, 'x', sizeof script.error.message);
  CHECK_NO_BLOCK(pool_malloc(scripted_pool(&script), 8), POOL_ERROR_PROVIDER_SPECIFIC);
  const char *message;
  int32_t code;
  CHECK_OK(provider_get_last_native_error(NULL, &message, &code));
  CHECK_EQ(strlen(message), sizeof script.error.message);
  CHECK_EQ(code, INT32_MIN);
}

TEST(a_native_message_stays_text_on_one_line) {
  script_t script = {.result = POOL_ERROR_PROVIDER_SPECIFIC, .error.message = "%n%s\n\x1b[2J\xff"};
  CHECK_NO_BLOCK(pool_malloc(scripted_pool(&script), 8), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "%n%s\\n\\u{1b}[2J\\xff");
  const char *message;
  CHECK_OK(provider_get_last_native_error(NULL, &message, NULL));
  CHECK_TEXT(message, script.error.message);
}
