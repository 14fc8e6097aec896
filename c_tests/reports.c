// Statistics, the walk, the list of pools, and saving reports. ../tests/tools has real readers.
#include <stdatomic.h>

#include "support/footprint.h"
#include "support/model_files.h"
#include "support/seam.h"

static pool_t *pool;

// Eight blocks of a MiB, of which the 2nd, 4th and 5th are freed, in a chunk of just that size.
static blocks_t fragment(provider_t *provider, const char *picture_path) {
  pool = new_pool(provider, .name = "frames", .chunk_size = 8 * MIB, .limit = 8 * MIB,
                  .picture_path = picture_path);
  blocks_t blocks = allocate_many(pool, 8, MIB);
  FOR_EACH(i, 1, 3, 4) CHECK_OK(pool_free(pool, blocks.at[i]));
  return blocks;
}

TEST(the_largest_free_block_and_fragmentation_are_those_of_backed_memory) {
  fragment(new_mock(.purge = true)->provider, NULL);
  pool_stats_t stats = stats_of(pool);
  CHECK_EQ(stats.free_bytes, 3 * MIB);
  CHECK_EQ(stats.largest_free_block, 2 * MIB);
  CHECK(stats.fragmentation == 1.0 / 3);
  CHECK_GT(stats.bookkeeping_bytes, 0);
  CHECK_OK(pool_trim(pool, MIB));
  stats = stats_of(pool);
  CHECK_EQ(stats.largest_free_block, MIB);
  CHECK(stats.fragmentation == 0 && stats_of(new_pool(NULL)).fragmentation == 0);
}

TEST(the_table_has_each_class_chunk_and_provider) {
  provider_t *links[] = {new_mock(.name = "near", .capacity = 2 * MIB)->provider,
                         new_mock(.name = "far")->provider},
             *chain;
  CHECK_OK(provider_create_fallback(links, 2, NULL, &chain));
  pool = new_pool(chain, .name = "line\nbreak");
  allocate_many(pool, 100, 48);
  allocate_many(pool, 3, 8 * MIB);
  char *table = report_of(pool, POOL_REPORT_TABLE);
  // Columns are padded, so runs of spaces count as one.
  char *end = table;
  for (char *next = table; *next; next++) {
    if (*next != ' ' || next[1] != ' ') *end++ = *next;
  }
  *end = '\0';
  CHECK_CONTAINS(table, "Pool \"line\\nbreak\" on provider \"fallback\"\n Reserved 26 MiB");
  CHECK_CONTAINS(table, " Live 24 MiB in 103 blocks\n");
  CHECK_CONTAINS(table, "\n 48 1 100 156 4.6 KiB 12 KiB\n own extent 0 3 0 24 MiB 24 MiB\n");
  CHECK_CONTAINS(table, " 24 MiB 24 MiB 24 MiB 0 0 B \"far\"\n");
  CHECK_CONTAINS(table, "\n 1 2 MiB 4.6 KiB 0 B \"near\"\n 1 24 MiB 24 MiB 0 B \"far\"\n");
}

static struct {
  blocks_t blocks;
  size_t most, bytes;
} seen;

static bool note_block(void *frees, void *block, size_t size) {
  CHECK_EQ(usable_size(pool, block), size);
  if (seen.blocks.count) CHECK_GT(block, seen.blocks.at[seen.blocks.count - 1]);
  seen.blocks.at[seen.blocks.count++] = block;
  seen.bytes += size;
  if (frees) CHECK_OK(pool_free(pool, block));
  // Its neighbour too, which must then be left out.
  if (frees && size == 48) pool_free(pool, (char *)block + 48);
  return seen.blocks.count < seen.most;
}

static size_t walk(size_t most, bool frees) {
  seen = (__typeof__(seen)){{calloc(10000, sizeof(void *)), 0}, most, 0};
  CHECK_OK(pool_walk(pool, note_block, frees ? &seen : NULL));
  return seen.blocks.count;
}

TEST(a_walk_gives_each_live_block_once) {
  FOR_EACH(flags, 0, POOL_FLAG_DEBUG) {
    pool = new_pool(new_mock()->provider, .flags = flags);
    CHECK_EQ(walk(SIZE_MAX, false), 0);
    // Sampled blocks have a state of their own.
    CHECK_OK(pool_start_profile(pool, 1000));
    FOR_EACH_KIND_OF_SIZE(size) {
      blocks_t blocks = allocate_many(pool, size < KIB ? 3000 : 9, size);
      for (size_t i = 0; i < blocks.count; i += 3) CHECK_OK(pool_free(pool, blocks.at[i]));
    }
    CHECK_EQ(walk(SIZE_MAX, false), 2024);
    CHECK_EQ(seen.bytes, stats_of(pool).live_bytes);
    CHECK_EQ(walk(70, false), 70);
    walk(SIZE_MAX, true);
    CHECK_EQ(stats_of(pool).live_blocks, 0);
  }
  CHECK_FAILS(pool_walk(pool, NULL, NULL), POOL_ERROR_INVALID_ARGUMENT);
}

TEST(the_list_has_every_pool_that_has_not_been_destroyed) {
  pool_t *made[] = {new_pool(NULL, .name = "a"), new_pool(NULL), new_pool(NULL, .name = "c")};
  BLOCK(pool_malloc(made[1], 1));
  CHECK_OK(pool_destroy(made[1]));
  pool_t *listed[3] = {UNTOUCHED, UNTOUCHED, UNTOUCHED};
  size_t count;
  FOR_EACH(capacity, 0, 1, 3) {
    CHECK_OK(pool_get_all(listed, capacity, &count));
    CHECK_EQ(count, 2);
    CHECK_EQ(listed[capacity < 2 ? capacity : 2], UNTOUCHED);
  }
  CHECK_EQ((uintptr_t)listed[0] ^ (uintptr_t)listed[1], (uintptr_t)made[0] ^ (uintptr_t)made[2]);
  const char *name;
  CHECK_OK(pool_get_name(made[2], &name));
  CHECK_TEXT(name, "c");
  CHECK_FAILS(pool_get_all(NULL, 1, &count), POOL_ERROR_INVALID_ARGUMENT);
  // It has the destroyed one's memory, and shows none of it.
  CHECK_CONTAINS(report_of(new_pool(NULL), POOL_REPORT_JSON), "\"classes\":[],\"chunks\":[]");
}

static atomic_bool is_over;

static void *make_and_destroy_pools(void *unused) {
  while (!is_over) {
    pool_t *brief = new_pool(NULL);
    CHECK_OK(pool_start_profile(brief, KIB));
    for (size_t size = 48; size < 4 * MIB; size *= 5) BLOCK(pool_malloc(brief, size));
    CHECK_OK(pool_destroy(brief));
  }
  return unused;
}

TEST(pools_may_come_and_go_during_a_report_on_all) {
  CHECK_OK(pool_start_profile(new_pool(NULL), 0));
  pthread_t thread;
  CHECK_EQ(pthread_create(&thread, NULL, make_and_destroy_pools, NULL), 0);
  for (size_t i = 0; i < repeats(400); i++) free(report_of(NULL, i % 4));
  is_over = true;
  CHECK_EQ(pthread_join(thread, NULL), 0);
}

TEST(the_first_shortage_is_drawn) {
  work_in_new_folder(NULL);
  blocks_t blocks = fragment(NULL, "why.html");
  CHECK_NE(pool_free(pool, blocks.at[1]), POOL_SUCCESS);
  CHECK_NO_BLOCK(pool_aligned_malloc(pool, 1, 3), POOL_ERROR_INVALID_ALIGNMENT);
  CHECK_EQ(access("why.html", F_OK), -1);
  CHECK_NO_BLOCK(pool_calloc(pool, 4, MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_EQ(errno, ENOMEM);
  CHECK_NO_BLOCK(pool_malloc(pool, 5 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_CONTAINS(read_file("why.html"), "pool_calloc(4, 1048576) on pool &#34;frames&#34;");
  CHECK_CONTAINS(read_file("why.html"), "needed <b>4 MiB</b> in one piece");
}

TEST(the_environment_can_ask_for_that) {
  work_in_new_folder(NULL);
  setenv("POOL_PICTURE", "a b%p.html", 1);
  void *library = load_fresh_library();
  pool_options_t options = {sizeof options, .limit = MIB};
  CHECK_OK(SYMBOL(library, pool_create)(NULL, &options, &pool));
  CHECK(!SYMBOL(library, pool_malloc)(pool, 2 * MIB));
  CHECK_CONTAINS(read_file("a b%p.html"), "</html>");
}

TEST(a_picture_that_cannot_be_saved_leaves_the_failure_as_it_was) {
  heard_t *heard = listen_for_failures();
  fragment(NULL, "/no/such/folder/why.html");
  CHECK_NO_BLOCK(pool_malloc(pool, 4 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_EQ(heard->count, 2);
  pool_options_t options = {sizeof options, .picture_path = repeated("x", 1024)};
  CHECK_FAILS(pool_create(NULL, &options, &pool), POOL_ERROR_INVALID_ARGUMENT);
}

TEST(a_picture_of_very_many_pieces_stays_small) {
  if (is_emulated()) skip("So many blocks take too many backtraces for an emulator.");
  pool = new_pool(new_mock()->provider, .flags = POOL_FLAG_DEBUG);
  allocate_many(pool, 150000, 16);
  CHECK_LE(strlen(report_of(pool, POOL_REPORT_PICTURE)), 3 * MIB);
}

TEST(bad_arguments_and_full_disks_are_told_and_spoil_no_file) {
  write_text("kept", "kept");
  fragment(NULL, NULL);
  CHECK_FAILS(pool_save_report(pool, 5, "kept"), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_save_report(pool, POOL_REPORT_PROFILE, "kept"), POOL_ERROR_INVALID_STATE);
  CHECK_TEXT(read_file("kept"), "kept");
  CHECK_FAILS(pool_save_report(pool, POOL_REPORT_JSON, NULL), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_write_report(pool, POOL_REPORT_JSON, NULL), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_write_report(pool, POOL_REPORT_JSON, fopen("kept", "r")), POOL_ERROR_IO);
  CHECK_FAILS(pool_save_report(pool, POOL_REPORT_JSON, "/dev/full"), POOL_ERROR_IO);
  CHECK_EQ(last_failure().native_code, ENOSPC);
  CHECK_FAILS(pool_write_report(pool, POOL_REPORT_JSON, fopen("/dev/full", "w")), POOL_ERROR_IO);
  CHECK_FAILS(pool_start_profile(pool, SIZE_MAX), POOL_ERROR_INVALID_ARGUMENT);
}

static size_t calls, failing_call;

static bool fail_one_call(const char *name, const uintptr_t arguments[6], intptr_t *result) {
  (void)arguments;
  *result = -EIO;
  return strcmp(name, "munmap") != 0 && strcmp(name, "close") != 0 && ++calls == failing_call;
}

TEST(each_system_call_of_a_report_may_fail) {
  fragment(NULL, NULL);
  CHECK_OK(pool_start_profile(pool, 1));
  BLOCK(pool_malloc(pool, 100));
  CHECK_OK(pool_save_report(pool, POOL_REPORT_PROFILE, "/dev/null"));
  seam_install(fail_one_call);
  footprint_t before = take_footprint();
  FOR_EACH(format, 0, 1, 2, 3) {
    size_t failures = 0;
    for (failing_call = 1, calls = 1; calls + 1 >= failing_call; failing_call++) {
      calls = 0;
      if (pool_save_report(pool, format, "/dev/null") == POOL_SUCCESS) continue;
      CHECK_EQ(last_failure().native_code, EIO);
      failures++;
    }
    CHECK_GE(failures, 3);
  }
  CHECK_FOOTPRINT(before);
}

static bool refuse_block(void *user, void *block, size_t size) {
  (void)user;
  FAIL("the walk gave %zu bytes at %p", size, block);
}

TEST(a_walk_leaves_out_what_is_lent_to_another_pool) {
  provider_t *lender;
  pool_t *parent = new_pool(NULL);
  CHECK_OK(provider_create_from_pool(parent, NULL, &lender));
  BLOCK(pool_malloc(new_pool(lender), 100));
  CHECK_OK(pool_walk(parent, refuse_block, NULL));
}

TEST(a_profile_makes_a_pool_hold_no_more) {
  FOR_EACH(size, 256, 4 * KIB, 200 * KIB) {
    size_t peaks[2], count = size < 8 * KIB ? 300 : 100;
    FOR_EACH(is_profiled, false, true) {
      pool_t *pool = new_pool(NULL);
      if (is_profiled) CHECK_OK(pool_start_profile(pool, size));
      for (int round = 0; round < 33; round++) free_all(pool, allocate_many(pool, count, size));
      peaks[is_profiled] = stats_of(pool).peak_reserved_bytes;
    }
    CHECK_LE(peaks[true], peaks[false]);
  }
}
