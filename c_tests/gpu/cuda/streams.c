// What is particular to CUDA's streams: special handles, reused ones, and few events.
#include "../../support/pipelines.h"
#include "../../support/weights.h"
#include "driver.h"

enum { SIZE = 1 << 20 };

static pool_t *pool;

static void start(void) {
  select_kind("cuda_device");
  pool = new_pool(kind_provider());
  // Room enough that no test maps memory while a stream is stalled.
  CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 4 * SIZE))));
}

static void *cycle(void *stream, size_t times) { return cycle_on(pool, SIZE, stream, times); }

static void use_lasting_streams(void) {
  provider_t *provider;
  provider_cuda_options_t options = {sizeof options, .flags = PROVIDER_FLAG_LASTING_STREAMS};
  CHECK_OK(provider_create_cuda(&options, &provider));
  pool = new_pool(provider);
  CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 4 * SIZE))));
}

enum { PAIRS = 2560, NEW_EVENTS = PAIRS / 256 };

static void check_calls(void *stream, size_t records, size_t calls_per_pair) {
  CU(cuCtxPushCurrent(primary_context));
  cycle(stream, MANY_FREES);
  size_t events = simulation.calls("cuEventRecord"), calls = simulation.calls(NULL);
  cycle(stream, PAIRS);
  CHECK_EQ(simulation.calls("cuEventRecord") - events, records);
  CHECK_LE(simulation.calls(NULL) - calls, 30 * NEW_EVENTS + calls_per_pair * PAIRS);
  CU(cuCtxPopCurrent(NULL));
}

// Each call asks which stream a handle is, and whether that is being captured.
TEST(a_busy_stream_seldom_calls_the_driver) {
  need_simulation();
  start();
  check_calls(CU_STREAM_LEGACY, NEW_EVENTS, 0);
  check_calls(NULL, PAIRS, 8);
  check_calls(new_stream()->handle, PAIRS, 5);
  use_lasting_streams();
  check_calls(new_stream()->handle, NEW_EVENTS, 4);
}

TEST(a_crowded_stream_that_lasts_records_no_events) {
  need_simulation();
  start();
  crowd(pool, CU_STREAM_LEGACY, SIZE);
  check_calls(CU_STREAM_LEGACY, 0, 0);
}

TEST(the_last_free_of_a_busy_stream_is_waited_for) {
  start();
  FOR_EACH(way, 0, 1, 2, 3) FOR_EACH(is_crowded, 0, 1) {
    if (way == 3) use_lasting_streams();
    stream_t *stream = way == 0   ? adopt_stream(CU_STREAM_LEGACY)
                       : way == 1 ? adopt_stream(NULL)
                                  : new_stream();
    if (is_crowded) crowd(pool, stream->handle, SIZE);
    cycle(stream->handle, MANY_FREES);
    uint32_t work = stall(stream);
    cycle(stream->handle, 1);
    pthread_t releaser = release_soon(stream);
    CHECK_OK(pool_synchronize(pool));
    CHECK(is_released(stream, work));
    CHECK_EQ(pthread_join(releaser, NULL), 0);
  }
}

TEST(an_event_that_cannot_be_moved_on_is_replaced) {
  need_simulation();
  start();
  stream_t *stream = new_stream();
  cycle(stream->handle, MANY_FREES);
  stall(stream);
  simulation.fail("cuEventRecord", 0, 1, CUDA_ERROR_INVALID_VALUE);
  cycle(stream->handle, 1);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(stats_of(pool).pending_bytes, SIZE);
  drain(stream);
  CHECK_OK(pool_synchronize(pool));
}

TEST(a_stream_may_be_destroyed_at_once_and_its_handle_used_again) {
  start();
  FOR_EACH(frees, 1, MANY_FREES) {
    stream_t *old = new_stream();
    uint32_t work = stall(old);
    void *block = cycle(old->handle, frees);
    IN_CONTEXT(cuStreamDestroy(old->handle));
    stream_t *young = new_stream();
    if (is_simulated()) CHECK_EQ(young->handle, old->handle);
    CHECK(!overlap(cycle(young->handle, 1), SIZE, block, SIZE));
    pthread_t releaser = release_soon(old);
    CHECK_OK(pool_synchronize(pool));
    CHECK(is_released(old, work));
    CHECK_EQ(pthread_join(releaser, NULL), 0);
  }
}

static stream_t *theirs;
static void *their_block, *marked_block;

static void cycle_there(void *stream) { their_block = cycle(stream, 1); }

TEST(the_legacy_handle_is_one_stream_on_all_threads) {
  start();
  stream_t *legacy = adopt_stream(CU_STREAM_LEGACY);
  stall(legacy);
  on_new_thread(cycle_there, CU_STREAM_LEGACY);
  CHECK_EQ(cycle(CU_STREAM_LEGACY, 1), their_block);
  drain(legacy);
}

// In a program with a per-thread default stream, this is what work on NULL does.
static void stall_this_threads_stream(void) { stall(theirs = adopt_stream(CU_STREAM_PER_THREAD)); }

static void use_this_threads_stream(void *handle) {
  cycle(handle, MANY_FREES);
  stall_this_threads_stream();
  CHECK_OK(pool_record_stream(pool, marked_block, handle));
  their_block = cycle(handle, 1);
}

TEST(the_default_stream_is_another_on_each_thread) {
  FOR_EACH(handle, 0, (uintptr_t)CU_STREAM_PER_THREAD) {
    start();
    marked_block = BLOCK(pool_malloc(pool, SIZE));
    sleeper_t *other = run_then_sleep(use_this_threads_stream, (void *)handle);
    CHECK_OK(pool_free(pool, marked_block));
    for (int i = 0; i < 2; i++) {
      void *mine = BLOCK(pool_malloc_async(pool, SIZE, (void *)handle));
      CHECK(!overlap(mine, SIZE, their_block, SIZE) && !overlap(mine, SIZE, marked_block, SIZE));
    }
    CHECK_OK(pool_trim(pool, SIZE_MAX));
    CHECK_EQ(stats_of(pool).pending_bytes, 2 * SIZE);
    release_stalls(theirs, 1);
    finish(other);
    CHECK_OK(pool_synchronize(pool));
  }
}

TEST(a_release_on_the_default_stream_waits_for_either_meaning_of_it) {
  start();
  chain_t *chain = write_chain(4, 100 * KIB);
  FOR_EACH(meaning, (uintptr_t)CU_STREAM_PER_THREAD, (uintptr_t)CU_STREAM_LEGACY) {
    pipeline_t *pipeline = new_pipeline(chain->list, .provider = kind_provider());
    stream_t *stream = adopt_stream((void *)meaning);
    stage_t stage = acquire(pipeline);
    uint32_t work = stall(stream);
    CHECK_OK(pipeline_release_async(pipeline, stage, NULL));
    pthread_t releaser = release_soon(stream);
    CHECK_OK(pipeline_destroy(pipeline));
    CHECK(is_released(stream, work));
    CHECK_EQ(pthread_join(releaser, NULL), 0);
  }
}

static void stall_there(void *unused) {
  (void)unused;
  stall_this_threads_stream();
}

TEST(a_lease_on_the_default_stream_waits_for_this_threads_and_no_others) {
  start();
  model_of(2, 2 * MIB);
  read_no_slices();
  pool_weights_t *weights = new_weights(.provider = kind_provider(), .budget = 2 * MIB);
  use(weights, run_of(1, 1));
  sleeper_t *other = run_then_sleep(stall_there, NULL);
  lease_t lease = hold(weights, run_of(0, 1));
  stream_t *own = adopt_stream(CU_STREAM_PER_THREAD);
  stall(own);
  CHECK_OK(pool_lease_release_async(lease.handle, NULL));
  CHECK_EQ(try_lease_for(weights, run_of(1, 1), 3, &(lease_t){0}), POOL_ERROR_TIMEOUT);
  drain(own);
  use(weights, run_of(1, 1));
  release_stalls(theirs, 1);
  finish(other);
}

TEST(another_contexts_stream_is_waited_for_too) {
  start();
  CUcontext context;
  CUstream handle;
  CU(cuCtxCreate(&context, 0, 0));
  CU(cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING));
  stream_t *foreign = adopt_stream(handle);
  FOR_EACH(is_marked, 0, 1) {
    void *block = BLOCK(pool_malloc(pool, SIZE));
    cycle(handle, MANY_FREES);
    CU(cuStreamWaitValue32(handle, (CUdeviceptr)foreign->released, ++foreign->stalls, 0));
    if (is_marked) CHECK_OK(pool_record_stream(pool, block, handle));
    CHECK_OK(pool_free_async(pool, block, is_marked ? NULL : handle));
    pthread_t releaser = release_soon(foreign);
    CHECK_OK(pool_synchronize(pool));
    CHECK(is_released(foreign, foreign->stalls));
    CHECK_EQ(pthread_join(releaser, NULL), 0);
  }
}
