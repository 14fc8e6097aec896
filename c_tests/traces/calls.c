// Every kind of call reaches the trace, and its replay needs what the pool did.
#include "replay.h"
#include "seam.h"

static pool_t *start(provider_t *provider, pool_options_t options) {
  enter_scratch_folder();
  options.struct_size = sizeof options;
  options.trace_path = "trace";
  return create_pool(provider, options);
}
#define new_recorded(provider, ...) start(provider, (pool_options_t){__VA_ARGS__})

TEST(no_call_takes_a_fast_path_past_the_trace) {
  pool_t *pool = new_recorded(NULL, .name = "all");
  enum { ROUNDS = 3000, BATCH = 10 };
  for (int i = 0; i < ROUNDS; i++) {
    void *blocks[4 + BATCH] = {
        BLOCK(pool_malloc(pool, 100)), BLOCK(pool_calloc(pool, 3, 100)),
        BLOCK(pool_aligned_malloc(pool, 100, 256)), BLOCK(pool_aligned_calloc(pool, 1, 100, 64))};
    blocks[0] = BLOCK(pool_realloc(pool, blocks[0], 101));
    blocks[1] = BLOCK(pool_realloc(pool, blocks[1], 5000));
    blocks[2] = BLOCK(pool_aligned_realloc(pool, blocks[2], 600, 512));
    CHECK_OK(pool_malloc_batch(pool, 40, blocks + 4, BATCH));
    CHECK_OK(pool_free(pool, blocks[0]));
    CHECK_OK(pool_free(NULL, blocks[1]));
    blocks[0] = blocks[1] = NULL;
    CHECK_OK(pool_free_batch(pool, blocks, COUNT(blocks)));
  }
  CHECK_OK(pool_destroy(pool));
  FOR_EACH(way, 0, 1, 2) {
    const char *on = (const char *[]){"pool", "malloc", "nothing"}[way];
    const char *json = replay(REPLAYED, text("trace --on %s", on));
    CHECK_CONTAINS(json, "\"pool\":\"all\",\"provider\":\"os\"");
    CHECK_EQ(recorded(json, "calls"), ROUNDS * (2 * (4 + BATCH) + 3));
    CHECK_EQ(recorded(json, "peak_live_bytes"), 101 + 5000 + 600 + 100 + 40 * BATCH);
    CHECK_EQ(recorded(json, "skipped_calls"), 0);
    CHECK(recorded(json, "is_whole"));
  }
  CHECK_LT(length_of("trace"), 4 * ROUNDS * (2 * (4 + BATCH) + 3));
}

enum { CYCLES = 1000 };
static const size_t SIZES[] = {48, 3000, 100 * KIB, 300 * KIB, MIB, 40 * MIB};

static void *cycle_each_size(void *pool) {
  for (size_t i = 0; i < COUNT(SIZES) * CYCLES; i++) {
    CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, SIZES[i / CYCLES]))));
  }
  return NULL;
}

TEST(nor_does_a_block_of_any_size_that_threads_keep_reusing) {
  pool_t *pool = new_recorded(NULL);
  on_two_threads(cycle_each_size, pool);
  CHECK_OK(pool_destroy(pool));
  const char *json = replay(REPLAYED, "trace --on nothing");
  CHECK_EQ(recorded(json, "calls"), 4 * COUNT(SIZES) * CYCLES);
  CHECK_LE(recorded(json, "peak_live_bytes"), 80 * MIB);
}

TEST(bad_calls_are_counted_and_left_out) {
  pool_t *pool = new_recorded(NULL);
  char *block = BLOCK(pool_malloc(pool, 100));
  CHECK_FAILS(pool_free(pool, block + 1), POOL_ERROR_INVALID_POINTER);
  CHECK_NO_BLOCK(pool_realloc(pool, block + 16, 10), POOL_ERROR_INVALID_POINTER);
  BLOCK(pool_malloc(pool, 100));
  CHECK_OK(pool_free(pool, block));
  CHECK_FAILS(pool_free_batch(pool, (void *[]){block}, 1), POOL_ERROR_DOUBLE_FREE);
  CHECK_OK(pool_destroy(pool));
  const char *json = replay(REPLAYED, "trace");
  CHECK_EQ(recorded(json, "calls"), 3);
  CHECK_EQ(recorded(json, "skipped_calls"), 3);
  CHECK_EQ(recorded(json, "peak_live_bytes"), 200);
}

TEST(resets_trims_and_limits_are_replayed) {
  pool_t *pool = new_recorded(NULL);
  for (int i = 0; i < 20; i++) {
    allocate_many(pool, 4, MIB);
    CHECK_OK(pool_reset(pool));
  }
  CHECK_OK(pool_trim(pool, 0));
  CHECK_OK(pool_set_limit(pool, MIB));
  CHECK_NO_BLOCK(pool_malloc(pool, 2 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  void *blocks[3];
  CHECK_FAILS(pool_malloc_batch(pool, MIB / 2, blocks, 3), POOL_ERROR_LIMIT_EXCEEDED);
  void *small = BLOCK(pool_malloc(pool, 9));
  CHECK_NO_BLOCK(pool_realloc(pool, small, 3 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  size_t peak = stats_of(pool).peak_reserved_bytes;
  CHECK_OK(pool_destroy(pool));
  const char *json = replay(RAN_SHORT, "trace");
  CHECK_EQ(recorded(json, "peak_live_bytes"), 4 * MIB);
  CHECK_EQ(replayed(json, "peak_reserved_bytes"), peak);
  CHECK_EQ(recorded(json, "failures"), 3);
  CHECK_EQ(replayed(json, "failures"), 3);
  CHECK_EQ(replayed(replay(REPLAYED, "trace --limit 0"), "failures"), 0);
  CHECK_LT(replayed(replay(REPLAYED, "trace --on malloc"), "peak_resident_bytes"), 40 * MIB);
}

static size_t blocks_until_full(pool_t *pool) {
  size_t count = 0;
  for (unsigned seed = 1;; count++) {
    void *kept = pool_malloc(pool, 16 + rand_r(&seed) % 2000);
    void *brief = pool_malloc(pool, 16 + rand_r(&seed) % 2000);
    if (!kept || !brief) return count;
    CHECK_OK(pool_free(pool, brief));
  }
}

TEST(recording_hardly_moves_a_shortage) {
  size_t plain = blocks_until_full(new_pool(NULL, .limit = 80 * MIB));
  size_t traced = blocks_until_full(new_recorded(NULL, .limit = 80 * MIB));
  CHECK_LT(labs((long)plain - (long)traced), plain / 100);
}

TEST(a_devices_shortage_is_reproduced_with_no_memory) {
  FOR_EACH(commits, 0, 1) {
    mock_t *mock = new_mock(.capacity = 64 * MIB, .granularity = 2 * MIB, .commit = commits,
                            .purge = commits);
    if (!commits) enter_scratch_folder();
    pool_t *pool = new_pool(mock->provider, .trace_path = "trace", .name = "gpu");
    blocks_t blocks = allocate_many(pool, 60, MIB);
    for (size_t i = 0; i < blocks.count; i += 2) CHECK_OK(pool_free(pool, blocks.at[i]));
    CHECK_NO_BLOCK(pool_malloc(pool, 20 * MIB), POOL_ERROR_OUT_OF_MEMORY);

    // A failure is in the file at once.
    const char *said = replay_text(RAN_SHORT, "trace --failure-picture full.html");
    CHECK_CONTAINS(said, "1 failure, the first");
    CHECK_CONTAINS(said, "pool_malloc(20971520) on pool \"gpu\"");
    CHECK_CONTAINS(said, "30 MiB live");
    CHECK_EQ(system("grep -q 'pool_malloc(20971520)' full.html && rm full.html"), 0);
    said = replay_text(REPLAYED, "trace --device 128M --peak-picture peak.html");
    CHECK_CONTAINS(said, "a simulated device of 128 MiB");
    CHECK_CONTAINS(said, "At its fullest: 60 MiB live");
    CHECK_EQ(system("grep -q gpu peak.html && rm peak.html"), 0);
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(a_trace_of_os_memory_runs_with_other_options) {
  pool_t *pool = new_recorded(NULL);
  allocate_many(pool, 10, 3 * MIB);
  CHECK_OK(pool_destroy(pool));
  CHECK_GE(replayed(replay(REPLAYED, "trace"), "peak_resident_bytes"), 29 * MIB);
  CHECK_LE(replayed(replay(REPLAYED, "trace --warm"), "peak_resident_bytes"), 60 * MIB);
  CHECK_EQ(replayed(replay(REPLAYED, "trace --chunk-size 100M"), "peak_reserved_bytes"), 100 * MIB);
  CHECK_EQ(replayed(replay(RAN_SHORT, "trace --limit 16M"), "failures"), 5);
  CHECK_EQ(replayed(replay(RAN_SHORT, "trace --device 16M"), "failures"), 5);
  CHECK_EQ(replayed(replay(RAN_SHORT, "trace --max-chunk-size 2M"), "failures"), 10);
  CHECK_EQ(recorded(replay(REPLAYED, "trace --calls 4 --debug --paced"), "calls"), 4);
  CHECK_CONTAINS(replay_text(REPLAYED, "trace --sample 1000"), "{\"size\":3145728,");
  CHECK_CONTAINS(replay_text(REFUSED, "trace --limit much"), "expected a size");
  CHECK_CONTAINS(replay_text(REFUSED, "trace --on malloc --limit 1G"), "only for --on pool");
  CHECK_CONTAINS(replay_text(REFUSED, "trace --peak-picture no/folder"), "No such file");
}

TEST(a_block_waits_for_its_stream_as_long_as_it_did) {
  enter_scratch_folder();
  FOR_EACH(is_stalled, 0, 1) FOR_EACH(is_marked, 0, 1) {
    mock_t *mock = new_mock(.events = true);
    pool_t *pool = new_pool(mock->provider, .trace_path = "trace", .chunk_size = 8 * MIB);
    queue_t *first = mock_new_queue(mock), *second = mock_new_queue(mock);
    uint32_t gate = !is_stalled;
    queue_add(first, (work_t){.gate = &gate, .value = 1});
    void *block = BLOCK(pool_malloc_async(pool, 8 * MIB, first));
    if (is_marked) CHECK_OK(pool_record_stream(pool, block, first));
    CHECK_OK(is_marked ? pool_free(pool, block) : pool_free_async(pool, block, first));
    BLOCK(pool_malloc_async(pool, 8 * MIB, second));
    size_t peak = stats_of(pool).peak_reserved_bytes;
    CHECK_EQ(peak, is_stalled ? 16 * MIB : 8 * MIB);
    gate = 1;
    CHECK_OK(pool_synchronize(pool));
    CHECK_OK(pool_destroy(pool));

    const char *json = replay(REPLAYED, "trace");
    CHECK_EQ(recorded(json, "streams"), 2);
    CHECK_EQ(replayed(json, "peak_reserved_bytes"), peak);
    // A pool that is short waits for work that the trace has not finished yet.
    CHECK_EQ(replayed(replay(REPLAYED, "trace --device 8M"), "peak_reserved_bytes"), 8 * MIB);
  }
}

enum { SHARED = 64, SWAPS = 20000 };
static void *_Atomic shared[SHARED];

static void *swap_blocks(void *pool) {
  unsigned seed = gettid();
  for (int i = 0; i < SWAPS; i++) {
    void *block = BLOCK(pool_realloc(pool, BLOCK(pool_malloc(pool, 50)), 300));
    block = __atomic_exchange_n(&shared[rand_r(&seed) % SHARED], block, __ATOMIC_ACQ_REL);
    if (block) CHECK_OK(pool_free(pool, BLOCK(pool_realloc(pool, block, 50))));
  }
  return NULL;
}

TEST(threads_that_reuse_each_others_addresses_stay_in_order) {
  pool_t *pool = new_recorded(NULL);
  on_two_threads(swap_blocks, pool);
  CHECK_OK(pool_destroy(pool));
  FOR_EACH(way, 0, 1, 2) {
    const char *how = (const char *[]){"", "--parallel", "--parallel --on malloc"}[way];
    const char *json = replay(REPLAYED, text("trace %s", how));
    CHECK_EQ(recorded(json, "threads"), 2);
    CHECK_EQ(recorded(json, "calls"), 8 * SWAPS - 2 * SHARED);
    CHECK_EQ(recorded(json, "skipped_calls"), 0);
    CHECK_LE(recorded(json, "peak_live_bytes"), (SHARED + 2) * 300);
  }
}

static bool evict(void *victim, pool_t *pool, size_t size, pool_result_t reason) {
  (void)size, (void)reason;
  return pool_realloc(pool, *(void **)victim, 1) != NULL;
}

TEST(a_pressure_callbacks_calls_come_before_the_one_that_they_serve) {
  static void *victim;
  pool_t *pool = new_recorded(NULL, .limit = 8 * MIB, .user = &victim, .on_pressure = evict);
  victim = BLOCK(pool_malloc(pool, 6 * MIB));
  BLOCK(pool_realloc(pool, BLOCK(pool_malloc(pool, MIB)), 5 * MIB));
  CHECK_OK(pool_destroy(pool));
  const char *json = replay(REPLAYED, "trace");
  CHECK_EQ(recorded(json, "calls"), 4);
  CHECK_EQ(recorded(json, "peak_live_bytes"), 7 * MIB);
}

TEST(what_a_pool_lends_is_a_block) {
  pool_t *parent = new_recorded(NULL);
  provider_t *lender;
  CHECK_OK(provider_create_from_pool(parent, NULL, &lender));
  for (int i = 0; i < 3; i++) {
    pool_t *child = new_pool(lender);
    BLOCK(pool_malloc(child, 5 * MIB));
    CHECK_OK(pool_destroy(child));
  }
  CHECK_OK(pool_flush_trace(parent));
  const char *json = replay(REPLAYED, "trace");
  CHECK_EQ(recorded(json, "calls"), 6);
  CHECK_EQ(recorded(json, "peak_live_bytes") / MIB, 5);
}

static void *record_everything(void *unused) {
  pool_t *pool = new_pool(NULL, .trace_path = "trace", .limit = MIB);
  free_all(pool, allocate_many(pool, 3000, 16));
  CHECK_NO_BLOCK(pool_malloc(pool, GIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_EQ(truncate("trace", 0), 0);
  CHECK_OK(pool_destroy(pool));
  return unused;
}

TEST(recording_fits_a_small_stack) {
  if (has_test_hooks()) skip("only the release build promises that");
  enter_scratch_folder();
  run_on_stack_of(SMALL_STACK, record_everything, NULL);
}

// cuda/training.c recorded it. It must never be made again.
TEST(a_trace_of_version_1_still_replays) {
  const char *json = replay(RAN_SHORT, FIXTURES "/version_1.trace");
  CHECK_CONTAINS(json, "\"pool\":\"training\",\"provider\":\"cuda\"");
  CHECK_EQ(recorded(json, "calls"), 542);
  CHECK_EQ(recorded(json, "threads"), 2);
  CHECK_EQ(recorded(json, "streams"), 4);
  CHECK_EQ(recorded(json, "peak_live_bytes"), 956104608);
  CHECK_EQ(recorded(json, "peak_reserved_bytes"), 1022 * MIB);
  CHECK_CONTAINS(json, "pool_malloc_async(126664704)");
  CHECK_EQ(replayed(replay(REPLAYED, FIXTURES "/version_1.trace --device 1T"), "failures"), 0);
}
