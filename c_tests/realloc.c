// Resizing blocks of ordinary memory.
#include "support/fixtures.h"

TEST(contents_survive_between_any_two_sizes) {
  pool_t *pool = new_pool(NULL);
  size_t sizes[] = {1, 16, 17, 200, 5000, 64 * KIB, 256 * KIB, 256 * KIB + 1, 3 * MIB};
  for (size_t i = 0; i < COUNT(sizes) * COUNT(sizes); i++) {
    size_t from = sizes[i / COUNT(sizes)], to = sizes[i % COUNT(sizes)];
    note("from %zu to %zu", from, to);
    void *block = BLOCK(pool_malloc(pool, from)), *neighbour = BLOCK(pool_malloc(pool, from));
    paint(block, from, i);
    memset(neighbour, 7, from);
    block = BLOCK(pool_realloc(pool, block, to));
    CHECK(is_painted(block, from < to ? from : to, i));
    CHECK_EQ((uintptr_t)block % 16, 0);
    CHECK_GE(usable_size(pool, block), to);
    memset(block, 0, to);
    CHECK(is_filled(neighbour, from, 7));
    CHECK_EQ(stats_of(pool).live_blocks, 2);
    CHECK_OK(pool_free(pool, block));
    CHECK_OK(pool_free(pool, neighbour));
  }
}

TEST(all_the_usable_bytes_move) {
  pool_t *pool = new_pool(NULL);
  FOR_EACH(size, 1, 130, 3000, 300 * KIB + 1) {
    void *block = BLOCK(pool_malloc(pool, size));
    size_t usable = usable_size(pool, block);
    paint(block, usable, 1);
    CHECK(is_painted(BLOCK(pool_realloc(pool, block, 20 * size + 100)), usable, 1));
  }
}

TEST(a_null_pointer_is_malloc) {
  pool_t *pool = new_pool(NULL);
  FOR_EACH_KIND_OF_SIZE(size) CHECK_GE(usable_size(pool, pool_realloc(pool, NULL, size)), size);
}

TEST(size_zero_leaves_a_live_block) {
  pool_t *pool = new_pool(NULL);
  FOR_EACH_KIND_OF_SIZE(size) {
    void *block = BLOCK(pool_realloc(pool, BLOCK(pool_malloc(pool, size)), 0));
    CHECK_EQ(stats_of(pool).live_blocks, 1);
    CHECK_OK(pool_free(pool, block));
  }
}

TEST(shrinking_succeeds_and_reports_nothing_when_no_memory_is_to_be_had) {
  FOR_EACH(size, 48, 3000, 100 * KIB, MIB) {
    mock_t *data = new_mock(.host = true), *metadata = new_mock(.host = true);
    pool_t *pool = new_pool(data->provider, .metadata_provider = metadata->provider);
    void *block = BLOCK(pool_malloc(pool, size));
    paint(block, size, 2);
    mock_fail(data, MOCK_ALLOC, POOL_ERROR_OUT_OF_MEMORY, ALWAYS);
    mock_fail(metadata, MOCK_ALLOC, POOL_ERROR_OUT_OF_MEMORY, ALWAYS);
    exhaust(pool, 16);
    heard_t *heard = listen_for_failures();
    for (size_t less = size / 3; less > 0; less /= 3) {
      block = BLOCK(pool_realloc(pool, block, less));
      CHECK(is_painted(block, less, 2));
    }
    CHECK_EQ(heard->count, 0);
  }
}

TEST(shrinking_a_large_block_makes_room) {
  pool_t *pool = new_pool(NULL, .limit = 8 * MIB);
  BLOCK(pool_realloc(pool, BLOCK(pool_malloc(pool, 7 * MIB)), MIB));
  BLOCK(pool_malloc(pool, 6 * MIB));
}

TEST(the_old_block_stands_after_a_failure) {
  pool_t *pool = new_pool(NULL, .limit = 4 * MIB);
  FOR_EACH(size, 48, 3000, MIB) {
    void *block = BLOCK(pool_malloc(pool, size));
    size_t usable = usable_size(pool, block);
    paint(block, size, 3);
    CHECK_NO_BLOCK(pool_realloc(pool, block, 5 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
    CHECK_NO_BLOCK(pool_realloc(pool, block, SIZE_MAX), POOL_ERROR_OUT_OF_MEMORY);
    CHECK(is_painted(block, size, 3));
    CHECK_EQ(usable_size(pool, block), usable);
    CHECK_OK(pool_free(pool, block));
  }
}

TEST(an_over_aligned_block_can_be_resized) {
  pool_t *pool = new_pool(NULL);
  FOR_EACH(alignment, 64, 4 * KIB, 4 * MIB) {
    void *block = BLOCK(pool_aligned_malloc(pool, 100, alignment));
    paint(block, 100, 4);
    block = BLOCK(pool_realloc(pool, block, 5 * MIB));
    CHECK(is_painted(BLOCK(pool_realloc(pool, block, 50)), 50, 4));
  }
}

TEST(a_growing_vector_is_copied_in_proportion_to_its_size) {
  pool_t *pool = new_pool(NULL);
  size_t copied = 0, size = 0;
  for (void *vector = NULL; size < 16 * MIB; size += 256) {
    void *grown = BLOCK(pool_realloc(pool, vector, size + 256));
    if (grown != vector) copied += size;
    vector = grown;
  }
  CHECK_LT(copied, 10 * size);
}
