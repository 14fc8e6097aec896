// The functions about the heap as a whole.
#include "preload.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// Below the size at which glibc maps a block by itself, and counts it apart.
enum { SIZE = 50000, BLOCKS = 600 };
static void *blocks[BLOCKS];

static void fill(void) {
  for (size_t i = 0; i < BLOCKS; i++) blocks[i] = memset(BLOCK(malloc(SIZE)), 1, SIZE);
}

TEST(mallinfo_counts_live_and_free_bytes) {
  size_t before = mallinfo2().uordblks;
  fill();
  struct mallinfo2 full = mallinfo2();
  CHECK_GE(full.uordblks - before, BLOCKS * SIZE);
  CHECK_LE(full.uordblks - before, BLOCKS * SIZE / 4 * 5);
  CHECK_EQ(full.arena, full.uordblks + full.fordblks);
  struct mallinfo old = mallinfo();
  CHECK_EQ(old.arena, full.arena);
  CHECK_EQ(old.uordblks, full.uordblks);
  CHECK_EQ(old.fordblks, full.fordblks);
  for (size_t i = 0; i < BLOCKS; i++) free(blocks[i]);
  CHECK_EQ(mallinfo2().uordblks, before);
}

TEST(malloc_trim_gives_memory_back) {
  size_t before = resident_bytes();
  fill();
  for (size_t i = 0; i < BLOCKS - 1; i++) free(blocks[i]);
  CHECK_EQ(malloc_trim(0), 1);
  CHECK_LT(resident_bytes(), before + 6 * MIB);
  CHECK(is_filled(blocks[BLOCKS - 1], SIZE, 1));
}

TEST(mallopt_succeeds) {
  CHECK_EQ(mallopt(M_MMAP_THRESHOLD, MIB), 1);
  CHECK_EQ(mallopt(M_ARENA_MAX, 1), 1);
}

// The stream allocates as it is written to.
TEST(malloc_info_writes_xml) {
  fill();
  char *xml;
  size_t size, current;
  FILE *stream = open_memstream(&xml, &size);
  CHECK_EQ(malloc_info(1, stream), EINVAL);
  CHECK_EQ(malloc_info(0, stream), 0);
  fclose(stream);
  CHECK_EQ(strstr(xml, "<malloc version=\"1\">\n"), xml);
  CHECK_TEXT(strstr(xml, "</malloc>"), "</malloc>\n");
  CHECK_CONTAINS(xml, "\"current\"");
  CHECK_EQ(sscanf(strstr(xml, "\"current\""), "\"current\" size=\"%zu\"", &current), 1);
  CHECK_GE(current, BLOCKS * SIZE);
}
