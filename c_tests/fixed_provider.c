// A buffer that the caller already has.
#include "support/fixtures.h"

static char *new_buffer(size_t size) { return map_memory(size, PROT_READ | PROT_WRITE); }

TEST(blocks_stay_inside_a_buffer_of_any_alignment) {
  FOR_EACH(offset, 0, 1, 15, 17, 4095) {
    size_t size = 200 * KIB + 3;
    char *around = memset(new_buffer(MIB), 0xee, MIB), *buffer = around + offset;
    pool_t *pool = new_pool(new_fixed(buffer, size));
    blocks_t blocks = exhaust(pool, 112);
    CHECK_GE(blocks.count * 112, size / 100 * 95);
    // Bookkeeping is elsewhere, so nothing has been written yet.
    CHECK(is_filled(around, MIB, 0xee));
    for (size_t i = 0; i < blocks.count; i++) {
      CHECK_EQ((uintptr_t)blocks.at[i] % 16, 0);
      CHECK(is_inside(blocks.at[i], usable_size(pool, blocks.at[i]), buffer, size));
    }
    check_apart(pool, blocks);
  }
}

TEST(a_tiny_buffer_is_usable_to_the_last_byte) {
  FOR_EACH(size, 16, 32, 256, 4096) {
    pool_t *pool = new_pool(new_fixed(new_buffer(size), size));
    blocks_t blocks = exhaust(pool, 16);
    CHECK_EQ(blocks.count, size / 16);
    free_all(pool, blocks);
    BLOCK(pool_malloc(pool, size));
  }
}

TEST(a_buffer_that_can_hold_no_block_is_refused) {
  char *buffer = new_buffer(PAGE);
  provider_t *out = UNTOUCHED;
  CHECK_FAILS(provider_create_fixed(NULL, PAGE, NULL, &out), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(provider_create_fixed(buffer, 0, NULL, &out), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(provider_create_fixed(buffer + 1, 30, NULL, &out), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(provider_create_fixed(buffer, SIZE_MAX, NULL, &out), POOL_ERROR_INVALID_ARGUMENT);
  provider_fixed_options_t options = {.struct_size = sizeof options, .min_alignment = 48};
  CHECK_FAILS(provider_create_fixed(buffer, PAGE, &options, &out), POOL_ERROR_INVALID_ALIGNMENT);
  CHECK_EQ(out, UNTOUCHED);
}

TEST(mixed_sizes_fill_most_of_a_mebibyte) {
  pool_t *pool = new_pool(new_fixed(new_buffer(MIB), MIB));
  size_t total = 0;
  for (size_t size = 1; pool_malloc(pool, size); size = (size * 1237 + 71) % 4096 + 1)
    total += size;
  CHECK_GE(total, MIB / 10 * 8);
}

TEST(exhaustion_names_the_buffer) {
  provider_t *provider = new_fixed(new_buffer(MIB), MIB, .name = "sram");
  pool_t *pool = new_pool(provider);
  BLOCK(pool_malloc(pool, 600 * KIB));
  FOR_EACH(size, 600 * KIB, 2 * MIB) {
    CHECK_NO_BLOCK(pool_malloc(pool, size), POOL_ERROR_OUT_OF_MEMORY);
    CHECK_EQ(provider_get_last_failed(), provider);
    CHECK_EQ(last_failure().native_code, ENOMEM);
    CHECK_CONTAINS(exception_get_what(), "provider \"sram\"");
  }
}

TEST(min_alignment_holds_for_every_block) {
  pool_t *pool = new_pool(new_fixed(new_buffer(8 * MIB) + 8, 7 * MIB, .min_alignment = 512));
  for (size_t size = 0; size < 400 * KIB; size += 1 + size / 3) {
    CHECK_EQ((uintptr_t)BLOCK(pool_malloc(pool, size)) % 512, 0);
  }
}

TEST(an_aligned_block_is_found_if_the_buffer_has_one) {
  char *start = new_buffer(4 * MIB);
  char *aligned = start + MIB + (-(uintptr_t)start & (MIB - 1));
  pool_t *pool = new_pool(new_fixed(aligned - 1000, 1000 + 4096));
  CHECK_EQ(pool_aligned_malloc(pool, 4096, MIB), aligned);
  CHECK_NO_BLOCK(pool_aligned_malloc(pool, 16, MIB), POOL_ERROR_OUT_OF_MEMORY);
  BLOCK(pool_malloc(pool, 900));
}

TEST(calloc_does_not_trust_the_buffer_to_be_zero) {
  pool_t *pool = new_pool(new_fixed(memset(new_buffer(MIB), 0xff, MIB), MIB));
  FOR_EACH(size, 48, 3000, 500 * KIB) CHECK(is_filled(BLOCK(pool_calloc(pool, 1, size)), size, 0));
}

TEST(two_pools_share_a_buffer) {
  provider_t *provider = new_fixed(new_buffer(MIB), MIB);
  pool_t *pools[] = {new_pool(provider), new_pool(provider)};
  blocks_t blocks = {calloc(KIB + 1, sizeof(void *)), 0};
  while ((blocks.at[blocks.count] = pool_malloc(pools[blocks.count % 2], KIB))) blocks.count++;
  CHECK_GE(blocks.count, 800);
  for (size_t i = 0; i < blocks.count; i++) CHECK_EQ(info_of(blocks.at[i]).pool, pools[i % 2]);
  check_apart(NULL, blocks);
  free_all(NULL, blocks);
  CHECK_OK(pool_destroy(pools[0]));
  BLOCK(pool_malloc(pools[1], MIB));
}

TEST(two_providers_on_one_buffer_cannot_hand_it_out_twice) {
  char *buffer = new_buffer(MIB);
  pool_t *first = new_pool(new_fixed(buffer, MIB)), *second = new_pool(new_fixed(buffer, MIB));
  BLOCK(pool_malloc(first, 64));
  CHECK_NO_BLOCK(pool_malloc(second, 4096), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "overlap");
}

TEST(an_inaccessible_buffer_is_never_touched) {
  char *buffer = map_memory(4 * MIB, PROT_NONE);
  pool_t *pool = new_pool(new_fixed(buffer, 4 * MIB, .flags = PROVIDER_FLAG_NO_HOST_ACCESS));
  check_sound(pool);
  CHECK_NO_BLOCK(pool_calloc(pool, 1, 8), POOL_ERROR_NOT_SUPPORTED);
  blocks_t blocks = allocate_many(pool, 3, 64);
  check_apart(pool, blocks);
  CHECK_NO_BLOCK(pool_realloc(pool, blocks.at[0], MIB), POOL_ERROR_NOT_SUPPORTED);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_OK(pool_destroy(pool));
}

TEST(realloc_grows_a_block_to_nearly_the_whole_buffer) {
  FOR_EACH(capacity, 64 * KIB, MIB, 16 * MIB, 128 * MIB) {
    pool_t *pool = new_pool(new_fixed(new_buffer(capacity), capacity));
    void *block = BLOCK(pool_malloc(pool, 100));
    paint(block, 100, 5);
    for (size_t size = 100; size < capacity / 10 * 9; size += size / 16) {
      note("capacity %zu, size %zu", capacity, size);
      block = BLOCK(pool_realloc(pool, block, size));
    }
    CHECK(is_painted(block, 100, 5));
  }
}

TEST(the_buffer_is_the_callers_again_afterwards) {
  char *buffer = new_buffer(MIB);
  for (int round = 0; round < 2; round++) {
    provider_t *provider = new_fixed(buffer, MIB);
    pool_t *pool = new_pool(provider);
    memset(BLOCK(pool_malloc(pool, MIB)), round + 1, MIB);
    CHECK_OK(pool_destroy(pool));
    CHECK_OK(provider_destroy(provider));
    CHECK(is_filled(buffer, MIB, round + 1));
  }
}
