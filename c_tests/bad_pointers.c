// Pointers that are not the start of a live block are refused, and nothing changes.
#include "support/fixtures.h"

// By each call that takes a block. A query is never a double free.
static void check_refused(pool_t *pool, void *pointer, pool_result_t code) {
  size_t size;
  CHECK_FAILS(pool_get_usable_size(pool, pointer, &size), POOL_ERROR_INVALID_POINTER);
  FOR_EACH(new_size, 0, 48, 5 * MIB) CHECK_NO_BLOCK(pool_realloc(pool, pointer, new_size), code);
  CHECK_FAILS(pool_free(pool, pointer), code);
}

static void check_refused_and_sound(pool_t *pool, void *pointer, pool_result_t code) {
  pool_stats_t before = stats_of(pool);
  check_refused(NULL, pointer, code);
  check_refused(pool, pointer, code);
  pool_stats_t after = stats_of(pool);
  CHECK_EQ(memcmp(&before, &after, sizeof before), 0);
  check_sound(pool);
}

TEST(a_double_free) {
  FOR_EACH(size, 0, 48, 3000, 100 * KIB, MIB) {
    pool_t *pool = new_pool(new_mock()->provider);
    blocks_t blocks = allocate_many(pool, 3, size);
    CHECK_OK(pool_free(pool, blocks.at[1]));
    check_refused_and_sound(pool, blocks.at[1], POOL_ERROR_DOUBLE_FREE);
  }
}

TEST(a_double_free_anywhere_in_a_full_heap) {
  FOR_EACH(size, 16, 1000) {
    pool_t *pool = new_pool(NULL);
    blocks_t blocks = allocate_many(pool, 50000, size);
    for (size_t i = 0; i < blocks.count; i += 97) {
      CHECK_OK(pool_free(pool, blocks.at[i]));
      CHECK_FAILS(pool_free(pool, blocks.at[i]), POOL_ERROR_DOUBLE_FREE);
    }
    for (size_t i = 0; i < blocks.count; i += 97) blocks.at[i] = BLOCK(pool_malloc(pool, size));
    check_apart(pool, blocks);
  }
}

TEST(a_double_free_in_a_fixed_buffer) {
  pool_t *pool = new_pool(new_fixed(map_memory(MIB, PROT_NONE), MIB));
  blocks_t blocks = allocate_many(pool, 3, 48);
  CHECK_OK(pool_free(pool, blocks.at[0]));
  CHECK_OK(pool_free(pool, blocks.at[1]));
  check_refused_and_sound(pool, blocks.at[1], POOL_ERROR_DOUBLE_FREE);
}

static void free_it(void *block) { CHECK_OK(pool_free(info_of(block).pool, block)); }

TEST(a_double_free_across_threads) {
  pool_t *pool = new_pool(NULL);
  void *block = BLOCK(pool_malloc(pool, 48));
  on_new_thread(free_it, block);
  check_refused_and_sound(pool, block, POOL_ERROR_DOUBLE_FREE);
}

TEST(the_old_address_of_a_block_that_moved) {
  pool_t *pool = new_pool(NULL);
  FOR_EACH(size, 48, 3000, 300 * KIB) {
    void *old = allocate_many(pool, 2, size).at[0];
    CHECK_NE(BLOCK(pool_realloc(pool, old, 4 * MIB)), old);
    check_refused(pool, old, POOL_ERROR_DOUBLE_FREE);
  }
}

TEST(a_block_whose_memory_has_gone_back) {
  FOR_EACH_KIND_OF_SIZE(size) {
    pool_t *pool = new_pool(new_mock()->provider);
    void *block = BLOCK(pool_malloc(pool, size));
    CHECK_OK(pool_free(pool, block));
    CHECK_OK(pool_trim(pool, 0));
    pool_result_t result = pool_free(pool, block);
    CHECK(result == POOL_ERROR_DOUBLE_FREE || result == POOL_ERROR_INVALID_POINTER);
    check_sound(pool);
  }
}

TEST(an_interior_pointer) {
  FOR_EACH_KIND_OF_SIZE(size) {
    pool_t *pool = new_pool(new_mock()->provider);
    char *block = BLOCK(pool_malloc(pool, size));
    FOR_EACH(offset, 1, 16, size / 2, size - 1) {
      check_refused_and_sound(pool, block + offset, POOL_ERROR_INVALID_POINTER);
    }
    CHECK_OK(pool_free(pool, block));
  }
}

TEST(no_offset_into_any_size_class_passes_for_a_block) {
  exception_set_backtrace_capture(false);
  pool_t *pool = new_pool(new_mock()->provider);
  for (size_t size = 16; size <= 256 * KIB; size = pool_good_size(pool, size + 1)) {
    char *block = allocate_many(pool, 3, size).at[1];
    for (size_t offset = 8; offset < size; offset += size <= KIB ? 8 : size / 64) {
      CHECK_EQ(pool_free(pool, block + offset), POOL_ERROR_INVALID_POINTER);
    }
    CHECK_OK(pool_free(pool, block));
  }
}

TEST(a_foreign_pointer) {
  static char global[16];
  pool_t *pool = new_pool(NULL);
  char *block = BLOCK(pool_malloc(pool, 48));
  void *foreign[] = {
      global,
      &pool,
      malloc(48),
      map_memory(PAGE, PROT_NONE),
      pool,
      (void *)1,
      (void *)UINTPTR_MAX,
      (void *)((uintptr_t)block ^ (size_t)1 << 63),
      block + 4 * GIB * 1024,
  };
  for (size_t i = 0; i < COUNT(foreign); i++) {
    check_refused_and_sound(pool, foreign[i], POOL_ERROR_INVALID_POINTER);
  }
  CHECK_OK(pool_free(pool, block));
}

TEST(an_address_in_the_pool_that_was_never_handed_out) {
  pool_t *pool = new_pool(NULL);
  pool_block_info_t info = info_of(BLOCK(pool_malloc(pool, 48)));
  char *far_in_the_slab = (char *)info.block + 400 * 48;
  char *end_of_the_chunk = (char *)info.chunk + info.chunk_size - 16;
  check_refused(pool, far_in_the_slab, POOL_ERROR_INVALID_POINTER);
  check_refused_and_sound(pool, end_of_the_chunk, POOL_ERROR_INVALID_POINTER);
}

TEST(a_block_of_another_pool) {
  FOR_EACH_KIND_OF_SIZE(size) {
    pool_t *right = new_pool(NULL, .name = "right"), *wrong = new_pool(NULL);
    void *block = BLOCK(pool_malloc(right, size));
    BLOCK(pool_malloc(wrong, size));
    check_refused(wrong, block, POOL_ERROR_INVALID_POINTER);
    CHECK_CONTAINS(exception_get_what(), "belongs to pool \"right\"");
    check_sound(wrong);
    CHECK_OK(pool_free(right, block));
  }
}

TEST(writes_after_free_and_past_the_end_cannot_damage_the_pool) {
  FOR_EACH(size, 16, 3000, 300 * KIB)
    FOR_EACH(garbage, 0, 0x80, 0xff) {
      pool_t *pool = new_pool(NULL, .chunk_size = 4 * MIB);
      blocks_t blocks = allocate_many(pool, MIB / size, size);
      pool_block_info_t info = info_of(blocks.at[0]);
      for (size_t i = 0; i < blocks.count; i += 2) CHECK_OK(pool_free(pool, blocks.at[i]));
      memset(info.chunk, garbage, info.chunk_size);
      for (size_t i = 0; i < blocks.count; i += 2) {
        CHECK(is_filled(blocks.at[i] = BLOCK(pool_calloc(pool, 1, size)), size, 0));
      }
      check_apart(pool, blocks);
      check_sound(pool);
      free_all(pool, blocks);
      CHECK_OK(pool_destroy(pool));
    }
}
