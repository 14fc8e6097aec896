// The counters, against the scan and the provider's own records. ../tests/tools parses the metrics.
#include <stdatomic.h>
#include <sys/stat.h>

#include "support/footprint.h"
#include "support/model_files.h"
#include "support/seam.h"

static void check_exact(const pool_t *pool) {
  pool_counters_t counters = counters_of(pool);
  pool_stats_t stats = stats_of(pool);
  CHECK_EQ(counters.live_bytes, stats.live_bytes);
  CHECK_EQ(counters.live_bytes_error, 0);
  CHECK_EQ(counters.reserved_bytes, stats.reserved_bytes);
  CHECK_EQ(counters.peak_reserved_bytes, stats.peak_reserved_bytes);
  CHECK_EQ(counters.bookkeeping_bytes, stats.bookkeeping_bytes);
}

TEST(they_are_exact_with_few_small_blocks_and_any_number_of_large_ones) {
  FOR_EACH(flags, 0, POOL_FLAG_DEBUG) {
    pool_t *pool = new_pool(NULL, .flags = flags);
    check_exact(pool);
    FOR_EACH_KIND_OF_SIZE(size) {
      blocks_t blocks = allocate_many(pool, 4, size);
      check_exact(pool);
      BLOCK(pool_realloc(pool, blocks.at[3], size + size / 2));
      BLOCK(pool_realloc(pool, blocks.at[2], size / 3));
      CHECK_OK(pool_free(pool, blocks.at[0]));
      check_exact(pool);
      CHECK_OK(pool_trim(pool, 0));
      check_exact(pool);
    }
    CHECK_OK(pool_reset(pool));
    CHECK_EQ(counters_of(pool).live_bytes, 0);
  }
}

TEST(a_block_that_waits_for_a_stream_is_not_live) {
  mock_t *mock = new_mock(.events = true);
  pool_t *pool = new_pool(mock->provider);
  queue_t *stream = mock_new_queue(mock);
  void *first = BLOCK(pool_malloc_async(pool, 4 * MIB, stream));
  void *second = BLOCK(pool_malloc_async(pool, 4 * MIB, stream));
  CHECK_OK(pool_free_async(pool, first, stream));
  CHECK_EQ(counters_of(pool).live_bytes, 4 * MIB);
  CHECK_OK(pool_free_async(pool, second, stream));
  BLOCK(pool_malloc_async(pool, 5 * MIB, stream));
  CHECK_EQ(counters_of(pool).live_bytes, 5 * MIB);
  check_exact(pool);
}

static void check_estimate(const pool_t *pool, size_t in_slabs) {
  pool_counters_t counters = counters_of(pool);
  size_t truth = stats_of(pool).live_bytes;
  CHECK_GT(counters.live_bytes_error, 0);
  CHECK_LE(counters.live_bytes_error, in_slabs / 16);
  CHECK_LE(counters.live_bytes, truth + counters.live_bytes_error);
  CHECK_LE(truth, counters.live_bytes + counters.live_bytes_error);
}

TEST(the_estimate_of_a_large_pool_is_within_its_error_whatever_the_rhythm) {
  FOR_EACH(size, 1024, 5000, 64 * KIB) {
    FOR_EACH(period, 2, 3, 64, 1000) {
      pool_t *pool = new_pool(new_mock()->provider);
      blocks_t blocks = allocate_many(pool, 96 * MIB / size, size);
      size_t in_slabs = counters_of(pool).reserved_bytes;
      BLOCK(pool_malloc(pool, 200 * MIB));
      check_estimate(pool, in_slabs);
      for (size_t i = 0; i < blocks.count; i++) {
        if (i % period != 0) CHECK_OK(pool_free(pool, blocks.at[i]));
      }
      // Slabs that were emptied may have gone.
      counters_of(pool).live_bytes_error ? check_estimate(pool, in_slabs) : check_exact(pool);
      CHECK_OK(pool_destroy(pool));
    }
  }
}

TEST(calls_and_returned_bytes_are_those_that_the_provider_saw) {
  FOR_EACH(commits, false, true) {
    mock_t *mock = new_mock(.commit = commits, .purge = true);
    pool_t *pool = new_pool(mock->provider, .limit = GIB);
    FOR_EACH_KIND_OF_SIZE(size) {
      BLOCK(pool_malloc(pool, size));
      free_all(pool, allocate_many(pool, 5, size));
      CHECK_OK(pool_trim(pool, 0));
    }
    pool_counters_t counters = counters_of(pool);
    size_t *calls = mock->calls;
    CHECK_EQ(counters.provider_calls,
             calls[MOCK_ALLOC] + calls[MOCK_FREE] + calls[MOCK_COMMIT] + calls[MOCK_PURGE]);
    CHECK_GE(counters.returned_bytes, 200 * MIB);
    if (commits) CHECK_EQ(counters.returned_bytes, mock->bytes[MOCK_COMMIT] - mock->backed);
    CHECK_EQ(counters.limit, GIB);
  }
}

static uint64_t failures(pool_result_t code) {
  uint64_t count;
  CHECK_OK(pool_get_failure_count(code, &count));
  return count;
}

TEST(failures_are_counted_by_code) {
  pool_t *pool = new_pool(NULL, .limit = MIB);
  void *block = BLOCK(pool_malloc(pool, 100));
  CHECK_OK(pool_free(pool, block));
  CHECK_FAILS(pool_free(pool, block), POOL_ERROR_DOUBLE_FREE);
  for (int i = 0; i < 3; i++) CHECK_NO_BLOCK(pool_malloc(pool, GIB), POOL_ERROR_LIMIT_EXCEEDED);
  for (pool_result_t code = 1; code <= POOL_ERROR_LEAK; code++) {
    CHECK_EQ(failures(code), code == POOL_ERROR_LIMIT_EXCEEDED ? 3 : code == POOL_ERROR_DOUBLE_FREE);
  }
  uint64_t count;
  FOR_EACH(code, POOL_SUCCESS, -1, 1000) {
    CHECK_FAILS(pool_get_failure_count(code, &count), POOL_ERROR_INVALID_ARGUMENT);
  }
  CHECK_FAILS(pool_get_failure_count(POOL_ERROR_IO, NULL), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_get_counters(pool, NULL), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_get_counters(NULL, UNTOUCHED), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(failures(POOL_ERROR_INVALID_ARGUMENT), 6);
}

TEST(each_code_has_its_own_name_in_the_metrics) {
  const char *line = report_of(NULL, POOL_REPORT_PROMETHEUS);
  for (pool_result_t code = 1; strcmp(pool_result_name(code), "POOL_ERROR_UNKNOWN"); code++) {
    CHECK((line = strstr(line + 1, "{code=")));
    const char *label = text("{code=\"%s\"}", pool_result_name(code) + strlen("POOL_ERROR_"));
    CHECK_EQ(strncasecmp(line, label, strlen(label)), 0);
  }
}

static void *churn_or_read(void *pool) {
  static atomic_int threads;
  static atomic_bool is_done;
  if (threads++ == 0) {
    while (!is_done) CHECK_GE(counters_of(pool).live_bytes, 60 * MIB);
    return NULL;
  }
  for (size_t i = 0; i < repeats(40); i++) {
    free_all(pool, allocate_many(pool, 1000, 1000 << i % 10));
    CHECK_OK(pool_trim(pool, 0));
  }
  is_done = true;
  return NULL;
}

TEST(they_can_be_read_while_slabs_and_chunks_come_and_go) {
  pool_t *pool = new_pool(NULL);
  allocate_many(pool, 1600, 64 * KIB);
  on_two_threads(churn_or_read, pool);
}

static void check_whole(void) {
  CHECK_CONTAINS(read_file("pool.prom"), "libpool_failures_total{code=\"leak\"} 0\n");
}

static void *save_and_read(void *unused) {
  for (size_t i = 0; i < repeats(200); i++) {
    CHECK_OK(pool_save_report(NULL, POOL_REPORT_PROMETHEUS, "pool.prom"));
    check_whole();
  }
  return unused;
}

TEST(saved_metrics_are_always_whole_and_a_killed_writers_draft_goes) {
  write_text("other", "kept");
  CHECK_EQ(link("other", "pool.prom.tmp"), 0);
  new_pool(NULL);
  on_two_threads(save_and_read, NULL);
  CHECK_EQ(access("pool.prom.tmp", F_OK), -1);
  CHECK_TEXT(read_file("other"), "kept");
  struct stat status;
  CHECK_EQ(stat("pool.prom", &status), 0);
  CHECK_EQ(status.st_mode & 0777, 0644);
}

TEST(a_link_is_written_through) {
  write_text("pool.prom", "old");
  CHECK_EQ(symlink("pool.prom", "link"), 0);
  CHECK_OK(pool_save_report(NULL, POOL_REPORT_PROMETHEUS, "link"));
  check_whole();
}

static bool fill_the_disk(const char *name, const uintptr_t arguments[6], intptr_t *result) {
  (void)arguments;
  *result = -ENOSPC;
  return !strcmp(name, "write");
}

TEST(a_full_disk_leaves_the_last_metrics) {
  write_text("pool.prom", "old");
  seam_install(fill_the_disk);
  CHECK_FAILS(pool_save_report(NULL, POOL_REPORT_PROMETHEUS, "pool.prom"), POOL_ERROR_IO);
  CHECK_TEXT(read_file("pool.prom"), "old");
  CHECK_EQ(access("pool.prom.tmp", F_OK), -1);
}
