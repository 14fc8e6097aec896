// Memory that the program does not use is not held.
#include <sys/prctl.h>

#include "preload.h"
#include "residency.h"

TEST(sparse_buffers_cost_what_is_touched) {
  // Where the setting is `always`, glibc's mappings would have huge pages.
  if (!strcmp(file_of("malloc"), "libc.so.6")) prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  FOR_EACH(size, 64 * KIB, 700 * KIB, 20 * MIB) {
    size_t before = resident_bytes(), count = 256 * MIB / size;
    for (size_t i = 0; i < count; i++) *(char *)BLOCK(malloc(size)) = 1;
    CHECK_LE(growth_since(before), count * 2 * PAGE + 8 * MIB);
  }
}

TEST(a_large_calloc_is_lazy_each_time) {
  size_t before = restart_peak();
  FOR_EACH(size, 200 * MIB, 200 * MIB, 90 * MIB, 150 * MIB) {
    char *table = BLOCK(calloc(size, 1));
    CHECK_EQ(table[MIB], 0);
    table[MIB] = 1;
    free(table);
  }
  CHECK_LE(peak_bytes(), before + 8 * MIB);
}

TEST(a_growing_array_is_never_resident_twice) {
  size_t before = restart_peak(), size = 0;
  char *array = NULL;
  for (size_t next = 4 * KIB; next < 128 * MIB; size = next, next += next / 4) {
    array = BLOCK(realloc(array, next));
    memset(array + size, 3, next - size);
    BLOCK(malloc(300 * KIB));
  }
  CHECK(is_filled(array, size, 3));
  CHECK_LE(peak_bytes(), before + size + size / 8 + 10 * MIB);
}

TEST(malloc_trim_gives_back_the_pages_between_survivors) {
  enum { SIZE = 10000 };
  static char *blocks[6000];
  size_t before = resident_bytes();
  for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = memset(BLOCK(malloc(SIZE)), 4, SIZE);
  for (size_t i = 0; i < COUNT(blocks); i++) {
    if (i % 40) free(blocks[i]);
  }
  malloc_trim(0);
  CHECK_LE(growth_since(before), COUNT(blocks) / 40 * (SIZE + 2 * PAGE) + 4 * MIB);
  for (size_t i = 0; i < COUNT(blocks); i += 40) CHECK(is_filled(blocks[i], SIZE, 4));
}

TEST(fork_works_once_more_untouched_memory_than_there_is_has_been_freed) {
  check_fork_after_overcommit(malloc, free, 100 * MIB);
}
