// calloc and realloc touch no page that they need not, and reuse does not fault pages in again.
#include "support/composed.h"
#include "support/residency.h"

static void check_calloc_stays_lazy(size_t size) {
  pool_t *pool = new_pool(NULL);
  size_t count = 128 * MIB / size, before = resident_bytes();
  for (int round = 0; round < 3; round++) {
    blocks_t blocks = {calloc(count, sizeof(void *)), count};
    for (size_t i = 0; i < count; i++) {
      *(char *)(blocks.at[i] = BLOCK(pool_calloc(pool, 1, size))) = 1;
    }
    CHECK_LE(growth_since(before), count * 2 * PAGE + 8 * MIB);
    free_all(pool, blocks);
  }
  CHECK_OK(pool_destroy(pool));
}

TEST(a_calloc_that_is_barely_used_stays_lazy_when_it_is_made_again) {
  need_exact_residency();
  FOR_EACH(size, 300 * KIB, MIB + 1, 12 * MIB, 128 * MIB) check_calloc_stays_lazy(size);
}

TEST(a_smaller_calloc_that_is_barely_used_stays_lazy_when_it_is_made_again) {
  need_exact_residency();
  FOR_EACH(size, 32 * KIB, 50000, 256 * KIB) check_calloc_stays_lazy(size);
}

TEST(a_calloc_stays_lazy_in_memory_that_other_sizes_have_had) {
  need_exact_residency();
  FOR_EACH(earlier, 64 * KIB, MIB, 100 * MIB) {
    FOR_EACH(size, 128 * KIB, 3 * MIB, 90 * MIB) {
      note("%zu, then %zu", earlier, size);
      pool_t *pool = new_pool(NULL);
      size_t before = resident_bytes();
      blocks_t blocks = allocate_many(pool, 100 * MIB / earlier, earlier);
      for (size_t i = 0; i < blocks.count; i++) *(char *)blocks.at[i] = 1;
      free_all(pool, blocks);
      for (size_t i = 0; i < 100 * MIB / size; i++) BLOCK(pool_calloc(pool, 1, size));
      CHECK_LE(growth_since(before), blocks.count * PAGE + 8 * MIB);
      CHECK_OK(pool_destroy(pool));
    }
  }
}

// Each block is left written in one of several ways, since the pool samples it to guess how.
static void check_zeros_after_any_history(pool_t *pool, size_t largest) {
  struct { unsigned char *at; size_t size; } live[8] = {0};
  unsigned seed = 1;
  for (size_t step = 0; step < 20 + repeats(300); step++) {
    __typeof__(*live) *block = &live[rand_r(&seed) % COUNT(live)];
    if (block->at) {
      CHECK_EQ(block->at[0] + block->at[block->size - 1], 2);
      CHECK_OK(pool_free(pool, block->at));
    }
    if (step % 50 == 49) CHECK_OK(pool_trim(pool, 0));
    if (!block->at || rand_r(&seed) % 2) {
      block->size = 30000 + rand_r(&seed) % (largest >> step % 8);
    }
    note("step %zu, of %zu bytes", step, block->size);
    block->at = BLOCK(pool_calloc(pool, 1, block->size));
    CHECK(is_filled(block->at, block->size, 0));
    size_t half = block->size / 2;
    if (step % 5 < 2) memset(block->at, 0xee, block->size);
    if (step % 5 == 2) memset(block->at + half, 0xee, half);
    if (step % 5 == 3) for (size_t at = 0; at < block->size; at += 20011) block->at[at] = 0xee;
    block->at[0] = block->at[block->size - 1] = 1;
  }
}

TEST(calloc_gives_zeros_after_any_history_and_spares_its_neighbours) {
  provider_t *shared;
  provider_file_options_t options = {.struct_size = sizeof options, .size = 64 * MIB};
  CHECK_OK(provider_create_shared_memory(NULL, &options, &shared));
  check_zeros_after_any_history(new_pool(NULL), 6 * MIB);
  check_zeros_after_any_history(new_pool(new_lender(new_pool(NULL))), 2 * MIB);
  check_zeros_after_any_history(new_pool(shared), MIB);
  check_zeros_after_any_history(new_pool(new_lender(new_pool(shared))), MIB);
  mock_t *mock = new_mock(.host = true, .purge = true, .soil = true);
  check_zeros_after_any_history(new_pool(mock->provider), MIB);
}

// The kernel refuses to drop locked pages.
TEST(calloc_gives_zeros_where_the_program_has_locked_pages) {
  need_real_kernel("locked memory");
  FOR_EACH(size, 64 * KIB, MIB, 5 * MIB) {
    pool_t *pool = new_pool(NULL);
    for (int round = 0; round < 80; round++) {
      char *block = BLOCK(pool_calloc(pool, 1, size));
      CHECK(is_filled(block, size, 0));
      touch(block, size);
      if (round == 0 && mlock(block + size / 2, PAGE)) skip("No memory may be locked.");
      CHECK_OK(pool_free(pool, block));
    }
  }
}

TEST(calloc_gives_zeros_after_mlockall) {
  need_real_kernel("locked memory");
  pool_t *pool = new_pool(NULL);
  free_all(pool, allocate_touched(pool, 24 * MIB, MIB, NULL));
  if (mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT)) skip("So much memory may not be locked.");
  for (int round = 0; round < 3; round++) {
    blocks_t blocks = {calloc(8, sizeof(void *)), 8};
    for (size_t i = 0; i < blocks.count; i++) {
      CHECK(is_filled(blocks.at[i] = BLOCK(pool_calloc(pool, 3, MIB)), 3 * MIB, 0));
      touch(blocks.at[i], 3 * MIB);
    }
    free_all(pool, blocks);
    // It may report that it could not purge.
    if (round == 1) pool_trim(pool, 0);
  }
}

TEST(a_buffer_that_is_reused_often_is_not_faulted_in_each_time) {
  need_exact_residency();
  enum { WARM_UP = 4, ROUNDS = 40 };
  FOR_EACH(clears, false, true) {
    FOR_EACH(size, 40 * KIB, 200 * KIB, MIB, 10 * MIB, 40 * MIB) {
      note("%zu bytes from %s", size, clears ? "calloc" : "malloc");
      pool_t *pool = new_pool(NULL);
      size_t costly_rounds = 0;
      for (int round = -WARM_UP; round < ROUNDS; round++) {
        size_t faults = minor_faults();
        char *buffer = BLOCK(clears ? pool_calloc(pool, 1, size) : pool_malloc(pool, size));
        touch(buffer, size);
        CHECK_OK(pool_free(pool, buffer));
        // Even in huge pages, it would take this many.
        costly_rounds += round >= 0 && minor_faults() - faults > size / (4 * MIB);
      }
      CHECK_LE(costly_rounds, ROUNDS / 2);
      CHECK_OK(pool_destroy(pool));
    }
  }
}

// Runs of zeros, which a move may skip, of lengths that fit no page.
static unsigned char byte_of_run(size_t run) { return run % 3 == 1 ? 0 : run % 255 + 1; }
enum { RUN = 13001 };

static void write_runs(char *array, size_t from, size_t to) {
  for (size_t end; from < to; from = end) {
    end = (from / RUN + 1) * RUN < to ? (from / RUN + 1) * RUN : to;
    memset(array + from, byte_of_run(from / RUN), end - from);
  }
}

static void check_runs(const char *array, size_t size) {
  for (size_t at = 0; at < size; at += RUN) {
    CHECK(is_filled(array + at, size - at < RUN ? size - at : RUN, byte_of_run(at / RUN)));
  }
}

TEST(a_growing_array_is_never_resident_twice) {
  need_exact_residency();
  FOR_EACH(last, 15 * MIB, 100 * MIB) {
    FOR_EACH(percent, 3, 50, 100, 700) {
      note("to %zu by %zu%%", last, percent);
      pool_t *pool = new_pool(NULL);
      size_t before = restart_peak();
      char *array = NULL;
      for (size_t size = 0, next = 100000; size < last; size = next, next += next * percent / 100) {
        if (next > last) next = last;
        array = BLOCK(pool_realloc(pool, array, next));
        write_runs(array, size, next);
        // A neighbour, to be in the way.
        touch(BLOCK(pool_malloc(pool, 260 * KIB)), 260 * KIB);
        before += 260 * KIB;
      }
      check_runs(array, last);
      CHECK_LE(peak_bytes(), before + last + last / 8 + 10 * MIB);
      CHECK_OK(pool_destroy(pool));
    }
  }
}

TEST(a_block_that_shares_its_chunk_is_not_resident_twice_as_it_moves) {
  need_exact_residency();
  pool_t *pool = new_pool(NULL, .chunk_size = 256 * MIB);
  BLOCK(pool_malloc(pool, MIB));
  char *array = BLOCK(pool_malloc(pool, 64 * MIB));
  BLOCK(pool_malloc(pool, 64 * MIB));
  write_runs(array, 0, 64 * MIB);
  size_t before = restart_peak();
  char *moved = BLOCK(pool_realloc(pool, array, 65 * MIB));
  CHECK_NE(moved, array);
  CHECK_LE(peak_bytes(), before + 12 * MIB);
  check_runs(moved, 64 * MIB);
}

TEST(zeros_survive_a_move_into_dirty_memory) {
  FOR_EACH(size, 128 * KIB, 300001, 3 * MIB + 5) {
    pool_t *pool = new_pool(NULL, .chunk_size = 32 * MIB);
    char *array = BLOCK(pool_malloc(pool, size));
    blocks_t neighbours = allocate_many(pool, 2, size);
    char *dirty = memset(BLOCK(pool_malloc(pool, 6 * size)), 0xee, 6 * size);
    for (size_t i = 0; i < neighbours.count; i++) memset(neighbours.at[i], 7, size);
    write_runs(array, 0, size);
    CHECK_OK(pool_free(pool, dirty));
    char *moved = BLOCK(pool_realloc(pool, array, 3 * size));
    CHECK_NE(moved, array);
    check_runs(moved, size);
    for (size_t i = 0; i < neighbours.count; i++) CHECK(is_filled(neighbours.at[i], size, 7));
  }
}

TEST(sparse_blocks_stay_sparse_when_they_move) {
  need_exact_residency();
  FOR_EACH(size, 200 * KIB, MIB, 10 * MIB, 40 * MIB) {
    pool_t *pool = new_pool(NULL);
    size_t before = resident_bytes();
    blocks_t blocks = allocate_many(pool, 120 * MIB / size, size);
    for (size_t i = 0; i < blocks.count; i++) ((char *)blocks.at[i])[size / 2] = 5;
    for (size_t i = 0; i < blocks.count; i++) {
      CHECK_EQ(((char *)BLOCK(pool_realloc(pool, blocks.at[i], 3 * size)))[size / 2], 5);
    }
    CHECK_LE(growth_since(before), blocks.count * 2 * PAGE + 8 * MIB);
    CHECK_OK(pool_destroy(pool));
  }
}

static void shrink(size_t index) {
  size_t size = (size_t[]){MIB, 8 * MIB, 64 * MIB, 64 * MIB}[index], before;
  size_t step = index == 3 ? 256 * KIB : size - size / 16;
  pool_t *pool = new_pool(NULL);
  blocks_t blocks = allocate_touched(pool, 64 * MIB, size, &before);
  for (size_t i = 0; i < blocks.count; i++) {
    write_runs(blocks.at[i], 0, size / 16);
    for (size_t left = size; left > size / 16;) {
      blocks.at[i] = BLOCK(pool_realloc(pool, blocks.at[i], left -= step));
    }
  }
  EVENTUALLY_LE(growth_since(before), 24 * MIB);
  for (size_t i = 0; i < blocks.count; i++) check_runs(blocks.at[i], size / 16);
}

TEST(shrinking_gives_back) { side_by_side(shrink, 4); }
