// Freed blocks that cannot get an event neither pile up, nor are lost, nor are reused early.
#include "driver.h"

enum { SIZE = 4 << 20, ROUNDS = 200 };

static pool_t *pool;
static void *block;

static void start(void) {
  select_kind("cuda_device");
  pool = new_pool(kind_provider());
}

static void take_and_mark(void *stream) {
  CHECK_OK(pool_record_stream(pool, block = BLOCK(pool_malloc(pool, SIZE)), stream));
}

static void free_there(void *freed) { CHECK_OK(pool_free(pool, freed)); }

static void capture_its_free(void *stream, bool is_on_stream) {
  CUgraph graph;
  CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_OK(is_on_stream ? pool_free_async(pool, block, stream) : pool_free(pool, block));
  CU(cuStreamEndCapture(stream, &graph));
  CU(cuGraphDestroy(graph));
}

// Each of these leaves one block that no event covers.

static void mark_here_and_free_elsewhere(void) {
  take_and_mark(NULL);
  on_new_thread(free_there, block);
}

static void mark_on_a_thread_that_ends(void) {
  on_new_thread(take_and_mark, NULL);
  free_there(block);
}

static void on_a_passing_stream(bool is_input) {
  CUstream stream;
  CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  is_input ? (void)(block = BLOCK(pool_malloc(pool, SIZE))) : take_and_mark(stream);
  capture_its_free(stream, is_input);
  CU(cuStreamDestroy(stream));
}

static void free_beside_a_capture(void) { on_a_passing_stream(false); }

static void free_a_graphs_input(void) { on_a_passing_stream(true); }

static void mark_a_graphs_input(void) {
  static stream_t *stream;
  if (!stream) stream = new_stream();
  begin_capture(stream->handle);
  CHECK_OK(pool_record_stream(pool, block, stream->handle));
  IN_CONTEXT(cuGraphDestroy(end_capture(stream->handle)));
}

static void free_an_input_after_its_graph(void) {
  block = BLOCK(pool_malloc(pool, SIZE));
  mark_a_graphs_input();
  // Or the pool would not know yet that the graph has gone.
  CHECK_OK(pool_trim(pool, SIZE_MAX));
  free_there(block);
}

static void (*const WAYS[])(void) = {mark_here_and_free_elsewhere, mark_on_a_thread_that_ends,
                                     free_beside_a_capture, free_a_graphs_input,
                                     free_an_input_after_its_graph};

static void enter_device(int device) {
  CUcontext context;
  CU(cuDevicePrimaryCtxRetain(&context, device));
  CU(cuCtxSetCurrent(context));
}

static void need_two_devices(void) {
  int count;
  CU(cuDeviceGetCount(&count));
  if (count < 2) skip("It needs two GPUs.");
}

static void check_that_they_do_not_pile_up(size_t first_way) {
  for (size_t way = first_way; way < COUNT(WAYS); way++) {
    note("way %zu", way);
    pool = new_pool(kind_provider());
    for (int round = 0; round < ROUNDS; round++) WAYS[way]();
    CHECK_LE(stats_of(pool).peak_reserved_bytes, 128 * MIB);
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(they_do_not_pile_up) {
  start();
  enter_device(0);
  check_that_they_do_not_pile_up(0);
}

TEST(they_do_not_pile_up_on_another_devices_streams) {
  start();
  need_two_devices();
  enter_device(1);
  check_that_they_do_not_pile_up(2);
}

TEST(a_shortage_finds_them_on_any_device) {
  start();
  need_two_devices();
  FOR_EACH(device, 0, 1) {
    enter_device(device);
    for (size_t way = 0; way < COUNT(WAYS); way++) {
      note("device %d, way %zu", (int)device, way);
      pool = new_pool(kind_provider(), .limit = 4 * SIZE);
      for (int round = 0; round < 10; round++) WAYS[way]();
    }
  }
}

TEST(a_thread_that_goes_on_marking_needs_no_wait_for_the_device) {
  need_simulation();
  start();
  stall(new_stream());
  for (int round = 0; round < ROUNDS; round++) mark_here_and_free_elsewhere();
  CHECK_LE(stats_of(pool).peak_reserved_bytes, 3 * SIZE);
}

static void *take_there(void) { return block = BLOCK(pool_malloc(pool, SIZE)); }

static void take_and_free_the_last(void *last) {
  take_there();
  if (last) free_there(last);
}

TEST(nor_does_one_that_only_marks) {
  need_simulation();
  start();
  stall(new_stream());
  for (int round = 0; round < ROUNDS; round++) {
    on_new_thread(take_and_free_the_last, block);
    CHECK_OK(pool_record_stream(pool, block, NULL));
  }
  CHECK_LE(stats_of(pool).peak_reserved_bytes, 4 * SIZE);
}

static stream_t *theirs;

static void mark_and_stall(void *marked) {
  CHECK_OK(pool_record_stream(pool, marked, NULL));
  stall(theirs = adopt_stream(CU_STREAM_PER_THREAD));
}

TEST(a_growth_that_takes_them_back_waits_for_their_work) {
  start();
  block = BLOCK(pool_malloc(pool, 64 * MIB));
  sleeper_t *other = run_then_sleep(mark_and_stall, block);
  free_there(block);
  pthread_t releaser = release_soon(theirs);
  CHECK_EQ(pool_malloc(pool, 64 * MIB), block);
  CHECK(is_released(theirs, 1));
  CHECK_EQ(pthread_join(releaser, NULL), 0);
  finish(other);
}

static void stall_in_its_context(stream_t *stream) {
  CU(cuStreamWaitValue32(stream->handle, (CUdeviceptr)stream->released, ++stream->stalls, 0));
}

static void check_that_its_return_waits_for(stream_t *stream) {
  pthread_t releaser = release_soon(stream);
  // The driver tells of a graph's end in its own time.
  do CHECK_OK(pool_synchronize(pool));
  while (stats_of(pool).pending_bytes > 0);
  CHECK(is_released(stream, 1));
  CHECK_EQ(pthread_join(releaser, NULL), 0);
}

TEST(another_devices_work_from_before_a_capture_is_waited_for) {
  start();
  need_two_devices();
  FOR_EACH(is_input, 1, 0) {
    pool = new_pool(kind_provider());
    enter_device(1);
    CUstream handle;
    CU(cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING));
    stream_t *stream = adopt_stream(handle);
    is_input ? (void)take_there() : take_and_mark(handle);
    stall_in_its_context(stream);
    capture_its_free(handle, is_input);
    check_that_its_return_waits_for(stream);
  }
}

TEST(graphs_that_read_one_lasting_input_leave_no_records) {
  start();
  take_there();
  for (int round = 0; round < 1000; round++) mark_a_graphs_input();
  size_t early = stats_of(pool).bookkeeping_bytes;
  for (int round = 0; round < 4000; round++) mark_a_graphs_input();
  CHECK_LE(stats_of(pool).bookkeeping_bytes, early + 64 * KIB);
}

// Its context stays current. No wait for the device covers it.
static stream_t *stream_of_a_second_context(void) {
  CUstream handle;
  CU(cuCtxCreate(&(CUcontext){NULL}, 0, 0));
  CU(cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING));
  return adopt_stream(handle);
}

TEST(a_second_contexts_capture_takes_only_its_own_blocks) {
  start();
  take_there();
  stream_t *stream = stream_of_a_second_context();
  stall_in_its_context(stream);
  CUgraph graph;
  CU(cuStreamBeginCapture(stream->handle, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK_FAILS(pool_record_stream(pool, block, stream->handle), POOL_ERROR_NOT_SUPPORTED);
  void *own = BLOCK(pool_malloc_async(pool, SIZE, stream->handle));
  CHECK_OK(pool_record_stream(pool, own, stream->handle));
  CHECK_OK(pool_free_async(pool, own, stream->handle));
  CHECK_FAILS(pool_free_async(pool, block, stream->handle), POOL_ERROR_NOT_SUPPORTED);
  CHECK_CONTAINS(exception_get_what(), "has been destroyed, and free it then");
  CU(cuStreamEndCapture(stream->handle, &graph));
  CU(cuGraphDestroy(graph));
  CHECK_OK(pool_free_async(pool, block, stream->handle));
  check_that_its_return_waits_for(stream);
}

TEST(nor_does_it_take_a_block_of_an_earlier_graph_of_its_group) {
  start();
  stream_t *stream = stream_of_a_second_context();
  CUgraph graphs[2];
  FOR_EACH(is_later, 0, 1) {
    CU(cuStreamBeginCapture(stream->handle, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(pool_share_graph_memory(pool, stream->handle, 1));
    if (!is_later) block = BLOCK(pool_malloc_async(pool, SIZE, stream->handle));
    else CHECK_FAILS(pool_free_async(pool, block, stream->handle), POOL_ERROR_NOT_SUPPORTED);
    CU(cuStreamEndCapture(stream->handle, &graphs[is_later]));
  }
}

// Leaves the stream stalled, and in a capture that has failed. Returns a graph that has the block.
static CUgraph fail_a_later_capture(stream_t *stream) {
  stream_t *first = new_stream();
  begin_capture(first->handle);
  block = BLOCK(pool_malloc_async(pool, SIZE, first->handle));
  CUgraph graph = end_capture(first->handle);
  stall_in_its_context(stream);
  CU(cuStreamBeginCapture(stream->handle, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(cuStreamSynchronize(stream->handle) != CUDA_SUCCESS);
  return graph;
}

TEST(a_second_contexts_failed_capture_takes_no_block) {
  start();
  stream_t *stream = stream_of_a_second_context();
  CUgraph graph = fail_a_later_capture(stream);
  CHECK_FAILS(pool_free_async(pool, block, stream->handle), POOL_ERROR_INVALID_STATE);
  CHECK_CONTAINS(exception_get_what(), "end the capture, and call again");
  CHECK(cuStreamEndCapture(stream->handle, &(CUgraph){NULL}) != CUDA_SUCCESS);
  IN_CONTEXT(cuGraphDestroy(graph));
  CHECK_OK(pool_free_async(pool, block, stream->handle));
  check_that_its_return_waits_for(stream);
}

TEST(another_devices_work_from_before_a_failed_capture_is_waited_for) {
  start();
  need_two_devices();
  enter_device(1);
  CUstream handle;
  CU(cuStreamCreate(&handle, CU_STREAM_NON_BLOCKING));
  stream_t *stream = adopt_stream(handle);
  CUgraph graph = fail_a_later_capture(stream);
  CHECK_OK(pool_free_async(pool, block, handle));
  CHECK(cuStreamEndCapture(handle, &(CUgraph){NULL}) != CUDA_SUCCESS);
  IN_CONTEXT(cuGraphDestroy(graph));
  check_that_its_return_waits_for(stream);
}
