// Blocks in the order of streams, on every kind that has them. A call that waited for a stalled
// stream would never return.
#include "support/two_streams.h"

// More than a stream that has been left alone records events for.
enum { MANY_FREES = 100 };

static void free_on(stream_t *stream, void *block) {
  CHECK_OK(pool_free_async(pool, block, stream->handle));
}

static void warm_up(stream_t *stream, size_t frees) {
  for (size_t i = 0; i < frees; i++) free_on(stream, allocate_on(stream, 256));
}

// Neither another stream nor a plain call gets any of a block.
static void check_withheld(stream_t *other, const void *block, size_t size) {
  for (int i = 0; i < 10; i++) {
    CHECK(!overlap(allocate_on(other, size), size, block, size));
    CHECK(!overlap(BLOCK(pool_malloc(pool, size)), size, block, size));
  }
}

TEST_ON(STREAM_KINDS, a_stream_has_its_block_again_at_once) {
  start(0);
  FOR_EACH(size, 0, 48, 3000, 100 * KIB, 5 * MIB) {
    char *block = allocate_on(first, size);
    CHECK_EQ((uintptr_t)block % 256, 0);
    CHECK_GE(usable_size(pool, block), size);
    for (int i = 0; i < MANY_FREES; i++) {
      stall(first);
      free_on(first, block);
      CHECK_EQ(allocate_on(first, size), block);
    }
    drain(first);
    // The same for a block from a plain call, which may be in a slab.
    block = BLOCK(pool_malloc(pool, size));
    stall(first);
    free_on(first, block);
    CHECK_EQ(allocate_on(first, size), block);
    drain(first);
    CHECK_OK(pool_free(pool, block));
  }
  end();
}

TEST_ON(STREAM_KINDS, others_do_not_have_it_while_its_work_goes_on) {
  FOR_EACH(frees, 0, MANY_FREES) {
    start(0);
    FOR_EACH(size, 3000, MIB) {
      warm_up(first, frees);
      char *blocks[] = {allocate_on(first, size), BLOCK(pool_malloc(pool, size))}, *read[2];
      for (size_t i = 0; i < 2; i++) queue_fill(first, blocks[i], size, 1 + i);
      stall(first);
      for (size_t i = 0; i < 2; i++) {
        read[i] = queue_read(first, blocks[i], size);
        free_on(first, blocks[i]);
      }
      for (size_t i = 0; i < 2; i++) check_withheld(second, blocks[i], size);
      drain(first);
      for (size_t i = 0; i < 2; i++) CHECK(is_filled(read[i], size, 1 + i));
    }
    end();
  }
}

TEST_ON(STREAM_KINDS, finished_work_spares_the_pool_from_growing) {
  start(0);
  char *block = allocate_on(first, 48 * MIB);
  stall(first);
  free_on(first, block);
  drain(first);
  // Work queued after the free does not count.
  stall(first);
  size_t before = stats_of(pool).reserved_bytes;
  CHECK_EQ(allocate_on(second, 48 * MIB), block);
  CHECK_EQ(stats_of(pool).reserved_bytes, before);
  end();
}

TEST_ON(STREAM_KINDS, a_stream_merges_and_cuts_what_it_has_freed) {
  start(0);
  char *whole = allocate_on(first, 8 * MIB), *parts[8];
  stall(first);
  free_on(first, whole);
  for (size_t i = 0; i < 8; i++) CHECK_EQ(parts[i] = allocate_on(first, MIB), whole + i * MIB);
  FOR_EACH(i, 1, 6, 3, 0, 7, 4, 2, 5) free_on(first, parts[i]);
  CHECK_EQ(allocate_on(first, 8 * MIB), whole);
  end();
}

TEST_ON(STREAM_KINDS, running_out_waits_for_the_work) {
  FOR_EACH(frees, 0, MANY_FREES) FOR_EACH(is_plain, 0, 1) {
    start(8 * MIB);
    warm_up(first, frees);
    char *block = allocate_on(first, 6 * MIB);
    uint32_t work = stall(first);
    free_on(first, block);
    pthread_t releaser = release_soon(first);
    is_plain ? BLOCK(pool_malloc(pool, 6 * MIB)) : allocate_on(second, 6 * MIB);
    CHECK(is_released(first, work));
    CHECK_EQ(pthread_join(releaser, NULL), 0);
    CHECK_NO_BLOCK(pool_malloc_async(pool, 6 * MIB, first->handle), POOL_ERROR_LIMIT_EXCEEDED);
    CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_LIMIT_EXCEEDED);
    end();
  }
}

TEST_ON(STREAM_KINDS, running_out_waits_for_no_more_than_it_needs) {
  start(8 * MIB);
  char *stuck = allocate_on(first, 4 * MIB), *coming = allocate_on(second, 4 * MIB);
  stall(first);
  stall(second);
  free_on(first, stuck);
  free_on(second, coming);
  pthread_t releaser = release_soon(second);
  CHECK_EQ(BLOCK(pool_malloc(pool, 4 * MIB)), coming);
  CHECK_EQ(pthread_join(releaser, NULL), 0);
  // Nor at all for what could never fit.
  CHECK_NO_BLOCK(pool_malloc_async(pool, 9 * MIB, second->handle), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_NO_BLOCK(pool_malloc_async(pool, SIZE_MAX, second->handle), POOL_ERROR_OUT_OF_MEMORY);
  end();
}

TEST_ON(STREAM_KINDS, a_marked_block_waits_for_every_stream) {
  FOR_EACH(size, 3000, MIB) FOR_EACH(is_plain, 0, 1) {
    start(0);
    stream_t *third = new_stream();
    char *block = BLOCK(pool_malloc(pool, size));
    for (int i = 0; i < 2; i++) CHECK_OK(pool_record_stream(pool, block, second->handle));
    CHECK_OK(pool_record_stream(NULL, block, third->handle));
    CHECK_GE(usable_size(pool, block), size);
    CHECK_EQ(stats_of(pool).live_blocks, 1);
    // Work that is queued between the mark and the free counts.
    stall(second);
    stall(third);
    is_plain ? CHECK_OK(pool_free(pool, block)) : free_on(first, block);
    CHECK_EQ(stats_of(pool).live_blocks, 0);
    CHECK_FAILS(pool_free(pool, block), POOL_ERROR_DOUBLE_FREE);
    check_withheld(first, block, size);
    drain(second);
    check_withheld(second, block, size);
    CHECK_GE(stats_of(pool).pending_bytes, size);
    drain(third);
    CHECK_OK(pool_synchronize(pool));
    CHECK_EQ(stats_of(pool).pending_bytes, 0);
    end();
  }
}

TEST_ON(STREAM_KINDS, a_mark_for_the_freeing_stream_holds_nothing_up) {
  start(0);
  FOR_EACH(size, 3000, MIB) {
    char *block = BLOCK(pool_malloc(pool, size));
    CHECK_OK(pool_record_stream(pool, block, first->handle));
    stall(first);
    free_on(first, block);
    CHECK_EQ(allocate_on(first, size), block);
    drain(first);
  }
  end();
}

TEST_ON(STREAM_KINDS, shrinking_a_marked_block_frees_none_of_it) {
  start(0);
  char *block = allocate_on(first, MIB);
  CHECK_OK(pool_record_stream(pool, block, second->handle));
  stall(second);
  CHECK_EQ(pool_realloc(pool, block, KIB), block);
  check_withheld(first, block + MIB / 2, MIB / 2);
  end();
}

TEST_ON(STREAM_KINDS, bad_pointers_are_refused) {
  start(0);
  CHECK_OK(pool_free_async(pool, NULL, first->handle));
  CHECK_NO_BLOCK(pool_malloc_async(NULL, 1, first->handle), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_record_stream(pool, NULL, first->handle), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_synchronize(NULL), POOL_ERROR_INVALID_ARGUMENT);
  stall(first);
  FOR_EACH(size, 3000, MIB) {
    char *block = BLOCK(pool_malloc(pool, size));
    CHECK_FAILS(pool_free_async(pool, block + 256, first->handle), POOL_ERROR_INVALID_POINTER);
    CHECK_FAILS(pool_free_async(pool, &size, first->handle), POOL_ERROR_INVALID_POINTER);
    CHECK_FAILS(pool_record_stream(pool, block + 256, first->handle), POOL_ERROR_INVALID_POINTER);
    errno = EDOM;
    CHECK_OK(pool_free_async(NULL, block, first->handle));
    CHECK_FAILS(pool_free_async(pool, block, second->handle), POOL_ERROR_DOUBLE_FREE);
    CHECK_EQ(errno, EDOM);
    CHECK_FAILS(pool_free(pool, block), POOL_ERROR_DOUBLE_FREE);
    CHECK_NO_BLOCK(pool_realloc(pool, block, 2 * size), POOL_ERROR_DOUBLE_FREE);
    CHECK_FAILS(pool_record_stream(pool, block, second->handle), POOL_ERROR_INVALID_POINTER);
    CHECK_EQ(stats_of(pool).live_blocks, 0);
    CHECK_EQ(stats_of(pool).live_bytes, 0);
  }
  end();
}

TEST_ON(STREAM_KINDS, trim_leaves_what_is_waiting_and_synchronize_waits) {
  FOR_EACH(frees, 0, MANY_FREES) {
    start(0);
    warm_up(first, frees);
    char *block = allocate_on(first, MIB);
    queue_fill(first, block, MIB, 7);
    uint32_t work = stall(first);
    char *read = queue_read(first, block, MIB);
    free_on(first, block);
    CHECK_OK(pool_trim(pool, 0));
    CHECK_GE(stats_of(pool).pending_bytes, MIB);
    pthread_t releaser = release_soon(first);
    CHECK_OK(pool_synchronize(pool));
    CHECK(is_released(first, work) && is_filled(read, MIB, 7));
    CHECK_EQ(pthread_join(releaser, NULL), 0);
    CHECK_OK(pool_trim(pool, 0));
    CHECK_EQ(stats_of(pool).reserved_bytes, 0);
    end();
  }
}

TEST_ON(STREAM_KINDS, reset_and_destroy_outlast_the_work) {
  FOR_EACH(frees, 0, MANY_FREES) FOR_EACH(destroys, 0, 1) {
    start(0);
    warm_up(first, frees);
    char *block = allocate_on(first, MIB);
    CHECK_OK(pool_record_stream(pool, BLOCK(pool_malloc(pool, 100)), second->handle));
    queue_fill(first, block, MIB, 7);
    stall(first);
    char *read = queue_read(first, block, MIB);
    free_on(first, block);
    pthread_t releaser = release_soon(first);
    CHECK_OK(destroys ? pool_destroy(pool) : pool_reset(pool));
    CHECK(is_filled(read, MIB, 7));
    CHECK_EQ(pthread_join(releaser, NULL), 0);
    if (destroys) pool = new_pool(provider);
    // The mark went with its block.
    stall(second);
    free_all(pool, allocate_many(pool, 1000, 100));
    CHECK_EQ(stats_of(pool).pending_bytes, 0);
    end();
  }
}

TEST_ON(STREAM_KINDS, plain_blocks_that_are_freed_on_a_stream_come_back) {
  start(0);
  for (int i = 0; i < 20000; i++) {
    // One in each slab stays, so that none of them becomes empty.
    char *block = BLOCK(pool_malloc(pool, 4 * KIB));
    if (i >= 320 || i % 16) free_on(first, block);
    if (i % 64 == 0) drain(first);
  }
  CHECK_LE(stats_of(pool).peak_reserved_bytes, 26 * MIB);
  end();
}
