// At the process's limits on addresses, mappings and descriptors, and when malloc fails.
#include <fcntl.h>
#include <sys/resource.h>

#include "support/footprint.h"
#include "support/heap.h"
#include "support/model_files.h"
#include "support/seam.h"

static void set_limit(int resource, rlim_t value) {
  struct rlimit limit;
  CHECK_EQ(getrlimit(resource, &limit), 0);
  limit.rlim_cur = value;
  CHECK_EQ(setrlimit(resource, &limit), 0);
}

static void check_shortage(int error, const char *words) {
  CHECK_EQ(exception_get_code(), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(last_failure().native_code, error);
  CHECK_CONTAINS(exception_get_what_with_backtrace(), words);
}

// Each block holds the address of the one before, so that the test itself needs no memory.
static size_t fill(pool_t *pool, size_t size, void **last) {
  size_t bytes = 0;
  for (void **block; (block = pool_malloc(pool, size)); bytes += size) {
    *block = *last;
    *last = block;
  }
  return bytes;
}

static void empty(pool_t *pool, void **last) {
  while (*last) {
    void *block = *last;
    *last = *(void **)block;
    CHECK_OK(pool_free(pool, block));
  }
}

TEST(most_of_a_256_mib_address_space_can_be_had_and_had_again) {
  need_real_kernel("RLIMIT_AS");
  work_in_new_folder(NULL);
  set_limit(RLIMIT_AS, 256 * MIB);
  pool_t *pool = new_pool(NULL, .picture_path = "full.html");
  void *last = NULL;
  FOR_EACH(size, MIB, 4 * KIB, 17 * MIB, 100 * KIB, 256, 96) {
    // Chunks that were sized for smaller blocks would hold only one of these each.
    if (size > 16 * MIB) CHECK_OK(pool_trim(pool, 0));
    CHECK_GT(fill(pool, size, &last), 200 * MIB);
    CHECK_EQ(errno, ENOMEM);
    check_shortage(ENOMEM, "mmap: Out of memory (errno 12); check ulimit -v");
    empty(pool, &last);
  }
  CHECK_OK(pool_destroy(pool));
  CHECK_CONTAINS(read_file("full.html"), "</html>");
  check_sound(new_pool(NULL));
}

TEST(so_it_can_at_the_limit_on_mappings) {
  need_real_kernel("a limit on mappings that is the program's alone");
  size_t most;
  CHECK_EQ(fscanf(fopen("/proc/sys/vm/max_map_count", "r"), "%zu", &most), 1);
  if (most > 2 << 20) skip("This machine allows too many mappings to use up.");
  provider_t *memfd;
  CHECK_OK(provider_create_shared_memory(NULL, NULL, &memfd));
  pool_t *pool = new_pool(NULL), *shared = new_pool(memfd);
  void *kept = BLOCK(pool_malloc(pool, 100));
  size_t size = 2 * most * PAGE;
  char *area = map_memory(size, PROT_NONE);
  for (char *page = area + PAGE; mprotect(page, PAGE, PROT_READ) == 0;) page += 2 * PAGE;
  // The kernel lets mmap go a little further than a split. Shared ones never merge.
  while (mmap(NULL, PAGE, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) continue;
  FOR_EACH(each, (uintptr_t)pool, (uintptr_t)shared) {
    CHECK(!pool_malloc((pool_t *)each, 40 * MIB));
    check_shortage(ENOMEM, "mmap");
  }
  CHECK_OK(pool_free(pool, kept));
  CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 3000))));
  CHECK_EQ(munmap(area, size), 0);
  FOR_EACH(each, (uintptr_t)pool, (uintptr_t)shared) BLOCK(pool_malloc((pool_t *)each, 40 * MIB));
}

TEST(so_it_can_at_the_limit_on_descriptors) {
  provider_t *memfd, *another;
  CHECK_OK(provider_create_shared_memory(NULL, NULL, &memfd));
  pool_t *pool = new_pool(memfd);
  void *block = BLOCK(pool_malloc(pool, 100));
  set_limit(RLIMIT_NOFILE, 32);
  int last = -1, fd;
  while ((fd = open("/dev/null", O_RDONLY)) >= 0) last = fd;
  pool_handle_t handle;
  CHECK_NE(provider_create_shared_memory(NULL, NULL, &another), POOL_SUCCESS);
  check_shortage(EMFILE, "raise ulimit -n");
  CHECK_NE(pool_export_block(block, &fd, &handle), POOL_SUCCESS);
  check_shortage(EMFILE, "Too many open files");
  CHECK_FAILS(pool_save_report(pool, POOL_REPORT_TABLE, "/dev/null"), POOL_ERROR_IO);
  CHECK_EQ(last_failure().native_code, EMFILE);
  BLOCK(pool_malloc(pool, 40 * MIB));
  close(last);
  CHECK_OK(pool_export_block(block, &fd, &handle));
}

// Every kind of pool_, provider_ and exception_ call, but for those that read symbols.
static void live_without_symbols(void) {
  provider_t *links[2], *chain, *failed;
  CHECK_OK(provider_create_shared_memory(NULL, NULL, &links[0]));
  CHECK_OK(provider_create_os(NULL, &links[1]));
  CHECK_OK(provider_create_fallback(links, 2, NULL, &chain));
  CHECK_NE(provider_create_file("/no/such/folder/file", NULL, &failed), POOL_SUCCESS);
  pool_t *pool =
      new_pool(chain, .flags = POOL_FLAG_DEBUG, .limit = 8 * MIB, .picture_path = "/dev/null");
  CHECK_OK(pool_start_profile(pool, 1));
  void *block = BLOCK(pool_realloc(pool, BLOCK(pool_calloc(pool, 1, 100)), MIB)), *opened;
  CHECK_NO_BLOCK(pool_malloc(pool, 8 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  int fd;
  pool_handle_t handle;
  CHECK_OK(pool_export_block(block, &fd, &handle));
  CHECK_OK(pool_open_block(fd, &handle, sizeof handle, 0, &opened, NULL));
  CHECK_OK(pool_close_block(opened));
  close(fd);
  FOR_EACH(format, POOL_REPORT_TABLE, POOL_REPORT_JSON, POOL_REPORT_PICTURE) {
    CHECK_OK(pool_save_report(NULL, format, "/dev/null"));
    CHECK_FAILS(pool_save_report(pool, format, "/no/such/folder"), POOL_ERROR_IO);
  }
  CHECK_EQ(last_failure().native_code, ENOENT);
  CHECK_OK(pool_free(NULL, block));
  CHECK_OK(pool_verify(pool));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_OK(pool_destroy(pool));
  for (size_t i = 0; i < 3; i++) CHECK_OK(provider_destroy(i < 2 ? links[i] : chain));
}

TEST(one_huge_block_leaves_the_remaining_addresses_to_the_program) {
  need_real_kernel("RLIMIT_AS");
  set_limit(RLIMIT_AS, mapped_bytes() + 4050 * MIB);
  pool_t *pool = new_pool(NULL);
  BLOCK(pool_malloc(pool, 4000 * MIB));
  BLOCK(pool_malloc(pool, 40 * MIB));
  CHECK_LT(stats_of(pool).bookkeeping_bytes, 3 * MIB);
}

TEST(a_large_pool_sets_bookkeeping_aside_in_proportion) {
  need_real_kernel("RLIMIT_AS");
  set_limit(RLIMIT_AS, mapped_bytes() + 12000 * MIB);
  pool_t *pool = new_pool(NULL);
  while (pool_malloc(pool, MIB)) {
  }
  CHECK_GT(stats_of(pool).reserved_bytes, 11600 * MIB);
  CHECK_GT(stats_of(pool).bookkeeping_bytes, stats_of(pool).reserved_bytes / 90);
}

enum { SHARE_OF_A_CHUNK = 32 * MIB / 64 };
static pthread_barrier_t both_mapping;

static bool meet_over_shares(const char *name, const uintptr_t arguments[6], intptr_t *result) {
  (void)result;
  if (strcmp(name, "mmap") == 0 && arguments[1] == SHARE_OF_A_CHUNK)
    pthread_barrier_wait(&both_mapping);
  return false;
}

static void *grow_by_a_chunk(void *pool) { return BLOCK(pool_malloc(pool, 8 * MIB)); }

TEST(threads_that_each_add_a_chunk_each_set_bookkeeping_aside) {
  need_real_kernel("RLIMIT_AS");
  set_limit(RLIMIT_AS, mapped_bytes() + 1000 * MIB);
  pool_t *pool = new_pool(NULL);
  BLOCK(pool_malloc(pool, MIB));
  pthread_barrier_init(&both_mapping, NULL, 2);
  seam_install(meet_over_shares);
  on_two_threads(grow_by_a_chunk, pool);
  CHECK_GT(stats_of(pool).bookkeeping_bytes, 2 * SHARE_OF_A_CHUNK);
}

TEST(no_call_needs_malloc_unless_it_reads_symbols) {
  size_t before = heap_calls();
  heap_refuse(before + 1, SIZE_MAX);
  live_without_symbols();
  CHECK_EQ(heap_calls(), before);
}

static pool_t *profiled;
static size_t refused;

// The first run of each process reads the debug information, so each attempt has its own.
static void read_symbols(void *goes_on) {
  size_t first = heap_calls() + refused;
  heap_refuse(first, goes_on ? SIZE_MAX : first);
  void *block = BLOCK(pool_malloc(profiled, 100));
  CHECK_OK(pool_free(profiled, block));
  CHECK_EQ(pool_free(profiled, block), POOL_ERROR_DOUBLE_FREE);
  CHECK_CONTAINS(exception_get_what_with_backtrace(), "\n  It was first freed:\n  #0 ");
  CHECK_OK(pool_save_report(profiled, POOL_REPORT_PROFILE, "/dev/null"));
  heap_refuse(0, 0);
}

TEST(and_reading_symbols_survives_malloc_failing_at_any_point) {
  CHECK_OK(pool_start_profile(profiled = new_pool(NULL, .flags = POOL_FLAG_DEBUG), 1));
  // There are thousands of calls, so after the first few it takes ever longer strides.
  for (refused = 1; refused < (is_emulated() ? 4 : 4000); refused += 1 + refused * 3 / 2) {
    note("call %zu", refused);
    in_child(read_symbols, refused % 2 ? NULL : &refused);
  }
}

static struct {
  size_t calls, failing;
  bool is_over;
} plan;

static void fail_one_segment(mock_t *mock, mock_operation_t operation) {
  if (operation == MOCK_ALLOC && !plan.is_over && ++plan.calls == plan.failing) {
    mock_fail(mock, MOCK_ALLOC, POOL_ERROR_OUT_OF_MEMORY, ALWAYS);
  }
}

static bool judge(bool has_succeeded) {
  if (has_succeeded) return true;
  CHECK_EQ(exception_get_code(), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_CONTAINS(exception_get_what(), "metadata provider");
  return false;
}

// `ballast` moves the point at which the bookkeeping runs out, so that each record meets it.
static void live_on(mock_t *data, mock_t *metadata, uint64_t flags, size_t ballast) {
  pool_options_t options = {sizeof options, .metadata_provider = metadata->provider,
                            .flags = flags};
  pool_t *pool;
  if (!judge(pool_create(data->provider, &options, &pool) == POOL_SUCCESS)) return;
  CHECK_OK(pool_start_profile(pool, 4 * KIB));
  queue_t *streams[] = {mock_new_queue(data), mock_new_queue(data)};
  size_t live = 0;
  for (size_t i = 0; i < ballast; i++) live += judge(pool_malloc(pool, 300 * KIB));
  for (size_t i = 0; i < 12; i++) {
    size_t size = 48 << i;
    void *block = i % 3 ? pool_calloc(pool, 1, size) : pool_malloc_async(pool, size, streams[0]);
    if (!judge(block)) continue;
    void *moved = pool_realloc(pool, block, 3 * size);
    if (judge(moved)) block = moved;
    if (i % 2) judge(pool_record_stream(pool, block, streams[1]) == POOL_SUCCESS);
    judge(pool_free_async(pool, block, streams[0]) == POOL_SUCCESS);
    live += pool_get_usable_size(pool, block, &size) == POOL_SUCCESS;
  }
  CHECK_EQ(stats_of(pool).live_blocks, live);
  plan.is_over = true;
  mock_heal(metadata);
  check_sound(pool);
  pool_destroy(pool);
}

TEST(each_piece_of_bookkeeping_may_be_the_one_that_cannot_be_had) {
  exception_set_backtrace_capture(false);
  mock_t *data =
      new_mock(.events = true, .copy = true, .fill = true, .commit = true, .purge = true);
  mock_t *metadata = new_mock(.host = true, .max_chunk_size = 8 * KIB, .granularity = 4 * KIB,
                              .before = fail_one_segment);
  size_t ballasts = repeats(64);
  FOR_EACH(flags, 0, POOL_FLAG_DEBUG) for (size_t ballast = 0; ballast < ballasts; ballast += 3) {
    for (plan.failing = 1, plan.calls = 1; plan.calls >= plan.failing - 1; plan.failing++) {
      note("flags %zu, ballast %zu, segment %zu", flags, ballast, plan.failing);
      plan.calls = 0;
      plan.is_over = false;
      live_on(data, metadata, flags, ballast);
      mock_heal(metadata);
      CHECK_EQ(data->allocations + data->events + metadata->allocations, 0);
    }
  }
}
