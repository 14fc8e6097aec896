// Pages that the program never touched are not resident, and memory that it fills has huge pages.
#include "support/residency.h"

// Uses the first byte of each, and returns the pages that this takes.
static size_t add_sparse_buffers(pool_t *pool, size_t total, size_t size) {
  for (size_t i = 0; i < total / size; i++) *(char *)BLOCK(pool_malloc(pool, size)) = 1;
  return total / size * PAGE;
}

static void add_dense_buffers(pool_t *pool, size_t total, size_t size, int value) {
  for (size_t i = 0; i < total / size; i++) memset(BLOCK(pool_malloc(pool, size)), value, size);
}

TEST(sparse_buffers_of_any_size_cost_what_is_touched) {
  need_exact_residency();
  FOR_EACH(size, 20 * KIB, 64 * KIB, 100000, 256 * KIB, 300 * KIB, MIB, 5000000, 70 * MIB) {
    pool_t *pool = new_pool(NULL);
    size_t before = resident_bytes();
    size_t used = add_sparse_buffers(pool, size < MIB ? 128 * MIB : GIB, size);
    CHECK_LE(growth_since(before), used + 8 * MIB);
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(a_stride_through_large_buffers_costs_what_is_touched) {
  need_exact_residency();
  FOR_EACH(stride, 64 * KIB, 512 * KIB, 2 * MIB) {
    pool_t *pool = new_pool(NULL);
    size_t before = resident_bytes();
    for (int i = 0; i < 8; i++) {
      char *block = BLOCK(pool_malloc(pool, 32 * MIB));
      for (size_t at = 0; at < 32 * MIB; at += stride) block[at] = 1;
    }
    CHECK_LE(growth_since(before), 256 * MIB / stride * PAGE + 8 * MIB);
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(a_dense_phase_buys_few_huge_pages_for_a_sparse_one) {
  need_exact_residency();
  FOR_EACH(dense_size, 200, MIB) {
    FOR_EACH(size, 128 * KIB, MIB, 6 * MIB) {
      note("%zu, then %zu", dense_size, size);
      pool_t *pool = new_pool(NULL);
      add_dense_buffers(pool, 48 * MIB, dense_size, 1);
      size_t before = resident_bytes(), used = add_sparse_buffers(pool, 512 * MIB, size);
      CHECK_LE(growth_since(before), used + 32 * MIB);
      CHECK_OK(pool_destroy(pool));
    }
  }
}

TEST(memory_that_was_dense_and_has_gone_back_serves_sparse_buffers_with_small_pages) {
  need_exact_residency();
  pool_t *pool = new_pool(NULL, .chunk_size = 256 * MIB);
  BLOCK(pool_malloc(pool, MIB));
  free_all(pool, allocate_touched(pool, 96 * MIB, 2000, NULL));
  CHECK_OK(pool_trim(pool, 0));
  size_t before = resident_bytes(), used = add_sparse_buffers(pool, 200 * MIB, MIB);
  CHECK_LE(growth_since(before), used + 24 * MIB);
}

TEST(sparse_buffers_among_dense_small_blocks_stay_sparse) {
  need_exact_residency();
  pool_t *pool = new_pool(NULL);
  size_t before = resident_bytes(), used = 0;
  for (int i = 0; i < 512; i++) {
    add_dense_buffers(pool, 64 * KIB, 128, 1);
    used += 64 * KIB + add_sparse_buffers(pool, MIB, MIB);
  }
  CHECK_LE(growth_since(before), used + used / 4 + 24 * MIB);
}

static bool refuses_huge_pages(const void *address) {
  FILE *maps = fopen("/proc/self/smaps", "r");
  char line[512];
  bool is_here = false;
  while (fgets(line, sizeof line, maps) && !(is_here && !strncmp(line, "VmFlags:", 8))) {
    size_t start, end;
    if (sscanf(line, "%zx-%zx ", &start, &end) == 2) {
      is_here = (size_t)address - start < end - start;
    }
  }
  fclose(maps);
  CHECK(is_here);
  return strstr(line, " nh");
}

// Which keeps them sparse where the system's setting is `always`, whatever it is here.
TEST(the_mappings_of_sparse_buffers_refuse_huge_pages) {
  need_huge_pages();
  FOR_EACH(size, 100 * KIB, MIB, 100 * MIB) {
    pool_t *pool = new_pool(NULL);
    for (size_t i = 0; i < 200; i++) {
      char *block = BLOCK(pool_malloc(pool, size));
      *block = 1;
      if (i % 50 == 49) CHECK(refuses_huge_pages(block));
    }
    CHECK_OK(pool_destroy(pool));
  }
}

// The pool looks for dense memory only during calls.
static void keep_calling(pool_t *pool) { CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, MIB)))); }

TEST(tables_that_are_read_everywhere_and_hardly_written_stay_small) {
  need_exact_residency();
  pool_t *pool = new_pool(NULL);
  size_t before = resident_bytes();
  FOR_EACH(size, MIB, 8 * MIB, 48 * MIB) {
    for (size_t i = 0; i < 96 * MIB / size; i++) {
      volatile char *table = BLOCK(pool_calloc(pool, 1, size));
      for (size_t at = 0; at < size; at += PAGE) CHECK_EQ(table[at], 0);
      for (size_t at = 0; at < size; at += MIB) table[at] = 1;
    }
  }
  for (int i = 0; i < 60; i++) keep_calling(pool), usleep(10000);
  CHECK_LE(growth_since(before), 288 * PAGE + 8 * MIB);
}

TEST(so_many_sizes_that_each_slab_fills_slowly_still_earn_huge_pages) {
  need_huge_pages();
  FOR_EACH(largest, 64 * KIB, 256 * KIB, 4 * MIB) {
    pool_t *pool = new_pool(NULL);
    size_t before = huge_page_bytes(), total = 0;
    for (unsigned seed = 1; total < 320 * MIB;) {
      size_t size = KIB + rand_r(&seed) % (largest - KIB);
      memset(BLOCK(pool_malloc(pool, size)), 1, size);
      total += size;
    }
    CHECK_GE(huge_page_bytes(), before + total / 3);
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(blocks_that_are_filled_have_huge_pages) {
  need_huge_pages();
  FOR_EACH(value, 1, 0) {
    FOR_EACH(size, 256, 20 * KIB, MIB, 64 * MIB) {
      note("%zu bytes of %zu", size, value);
      pool_t *pool = new_pool(NULL);
      size_t before = huge_page_bytes(), total = size > MIB ? 4 * size : 96 * MIB;
      add_dense_buffers(pool, total, size, value);
      CHECK_GE(huge_page_bytes(), before + total / 2);
      CHECK_OK(pool_destroy(pool));
    }
  }
}

TEST(an_array_that_is_filled_as_it_grows_has_huge_pages) {
  need_huge_pages();
  FOR_EACH(doubles, false, true) {
    pool_t *pool = new_pool(NULL);
    size_t before = huge_page_bytes();
    char *array = NULL;
    for (size_t size = 0, next = MIB; next <= 128 * MIB; next += doubles ? next : MIB) {
      array = BLOCK(pool_realloc(pool, array, next));
      memset(array + size, 1, next - size);
      size = next;
    }
    CHECK_GE(huge_page_bytes(), before + 64 * MIB);
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(memory_that_is_filled_late_gets_huge_pages_while_the_program_calls) {
  need_huge_pages();
  enum { COLLAPSE = 25 };
  if (madvise(NULL, 0, COLLAPSE)) skip("The kernel has no MADV_COLLAPSE.");
  pool_t *pool = new_pool(NULL);
  size_t before = huge_page_bytes();
  blocks_t blocks = allocate_many(pool, 48, MIB);
  for (size_t i = 0; i < blocks.count; i++) memset(blocks.at[i], i + 1, MIB);
  EVENTUALLY((keep_calling(pool), huge_page_bytes() >= before + 32 * MIB));
  for (size_t i = 0; i < blocks.count; i++) CHECK(is_filled(blocks.at[i], MIB, i + 1));
}

TEST(a_growing_array_leaves_little_resident_for_untouched_neighbours) {
  need_exact_residency();
  pool_t *pool = new_pool(NULL);
  size_t before = restart_peak(), size = 0;
  char *array = NULL;
  for (size_t next = 100000; next < 15 * MIB; size = next, next += next * 3 / 100) {
    array = BLOCK(pool_realloc(pool, array, next));
    memset(array + size, 1, next - size);
    BLOCK(pool_malloc(pool, 260 * KIB));
  }
  CHECK_LE(peak_bytes(), before + size + size / 8 + 10 * MIB);
}

TEST(full_blocks_buy_few_huge_pages_for_empty_ones_between_them) {
  need_exact_residency();
  FOR_EACH(value, 0, 1) {
    FOR_EACH(run, 1, 3, 4, 8) {
      pool_t *pool = new_pool(NULL);
      size_t before = resident_bytes(), written = 0;
      for (size_t i = 0; i < 192; i++) {
        size_t len = i / run % 2 ? 8 * KIB : MIB;
        memset(BLOCK(pool_malloc(pool, MIB)), value, len);
        written += len;
      }
      CHECK_LE(growth_since(before), written + written / 4 + 8 * MIB);
      CHECK_OK(pool_destroy(pool));
    }
  }
}
