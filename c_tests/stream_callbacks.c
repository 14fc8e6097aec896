// A provider's event callbacks, their failures, and providers that are made from such a one.
#include "support/pipelines.h"
#include "support/streams.h"

static mock_t *mock;
static stream_t *stream;

static provider_t *new_device(uint64_t flags) {
  mock = new_mock(.events = true, .copy = true, .upload = true, .flags = flags);
  stream = adopt_stream(mock_new_queue(mock));
  return mock->provider;
}

static void *allocate(pool_t *pool, size_t size) {
  return BLOCK(pool_malloc_async(pool, size, stream->handle));
}

TEST(memory_without_events_has_no_streams) {
  pool_t *pool = new_pool(NULL);
  void *block = BLOCK(pool_malloc(pool, 100));
  CHECK_NO_BLOCK(pool_malloc_async(pool, 100, NULL), POOL_ERROR_NOT_SUPPORTED);
  CHECK_FAILS(pool_free_async(pool, block, NULL), POOL_ERROR_NOT_SUPPORTED);
  CHECK_FAILS(pool_record_stream(pool, block, NULL), POOL_ERROR_NOT_SUPPORTED);
  CHECK_CONTAINS(exception_get_what(), "event callbacks");
  CHECK_OK(pool_synchronize(pool));
  CHECK_OK(pool_free(pool, block));
}

TEST(the_three_callbacks_go_together) {
  new_device(0);
  provider_ops_t ops = mock_ops(mock);
  ops.query_event = NULL;
  provider_t *provider;
  CHECK_FAILS(provider_create(&ops, mock, &provider), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_CONTAINS(exception_get_what(), "all three");
}

TEST(providers_made_from_a_device_have_its_streams) {
  FOR_EACH(way, 0, 1, 2) {
    provider_t *links[] = {new_device(0), new_fixed(map_memory(MIB, PROT_NONE), MIB,
                                                    .flags = PROVIDER_FLAG_NO_HOST_ACCESS)};
    provider_faulty_options_t never = {sizeof never, .fail_at = SIZE_MAX};
    provider_t *outer;
    CHECK_OK(way == 0   ? provider_create_fallback(links, 2, NULL, &outer)
             : way == 1 ? provider_create_faulty(links[0], &never, &outer)
                        : provider_create_from_pool(new_pool(links[0]), NULL, &outer));
    pool_t *pool = new_pool(outer);
    void *block = allocate(pool, 100 * KIB);
    stall(stream);
    CHECK_OK(pool_free_async(pool, block, stream->handle));
    CHECK(!overlap(BLOCK(pool_malloc(pool, 100 * KIB)), 100 * KIB, block, 100 * KIB));
    CHECK_EQ(allocate(pool, 100 * KIB), block);
    drain(stream);
    CHECK_OK(pool_destroy(pool));
    CHECK_EQ(mock->events, 0);
  }
}

TEST(a_block_that_is_its_own_allocation_stays_whole_and_goes_back_when_done) {
  pool_t *pool = new_pool(new_device(PROVIDER_FLAG_CHUNK_PER_BLOCK));
  void *block = allocate(pool, MIB);
  stall(stream);
  CHECK_OK(pool_free_async(pool, block, stream->handle));
  CHECK(mock_is_allocation(mock, allocate(pool, 64 * KIB), 64 * KIB));
  CHECK_EQ(allocate(pool, MIB - 1), block);
  CHECK_OK(pool_free_async(pool, block, stream->handle));
  drain(stream);
  CHECK_OK(pool_synchronize(pool));
  CHECK_EQ(mock->backed, 64 * KIB);
}

TEST(calls_on_streams_give_nothing_back_since_a_driver_may_wait_in_that) {
  pool_t *parent = new_pool(new_device(0));
  provider_t *lender;
  CHECK_OK(provider_create_from_pool(parent, NULL, &lender));
  CHECK_OK(pool_free(parent, BLOCK(pool_malloc(parent, MIB))));
  pool_t *pool = new_pool(lender);
  queue_t *other = mock_new_queue(mock);
  FOR_EACH(size, 3 * MIB, 30 * MIB, 60 * MIB, 90 * MIB) {
    CHECK_OK(pool_free_async(pool, allocate(pool, size), stream->handle));
    CHECK_OK(pool_free_async(pool, BLOCK(pool_malloc_async(pool, size + MIB, other)), other));
    // Past the time at which idle memory would go.
    if (size > 3 * MIB) usleep(700 * 1000);
  }
  CHECK_EQ(mock->calls[MOCK_FREE], 0);
}

TEST(events_and_lanes_do_not_pile_up) {
  mock_t *metadata = new_mock(.host = true);
  pool_t *pool = new_pool(new_device(0), .metadata_provider = metadata->provider);
  for (int i = 0; i < 20000; i++) {
    queue_t *brief = mock_new_queue(mock);
    void *block = BLOCK(pool_malloc_async(pool, 100, brief));
    CHECK_OK(pool_free_async(pool, block, brief));
    CHECK_OK(pool_free(pool, BLOCK(pool_malloc_async(pool, 100, brief))));
    CHECK_OK(pool_free_async(pool, allocate(pool, 100), stream->handle));
  }
  CHECK_LE(mock->events, 40);
  CHECK_LE(metadata->peak_backed, 64 * KIB);
}

TEST(a_block_whose_event_failed_is_withheld_until_a_later_event) {
  pool_t *pool = new_pool(new_device(0), .limit = 2 * MIB);
  void *block = allocate(pool, 2 * MIB);
  mock_fail(mock, MOCK_RECORD, POOL_ERROR_PROVIDER_SPECIFIC, 1);
  CHECK_FAILS(pool_free_async(pool, block, stream->handle), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(last_failure().native_code, MOCK_LOST);
  CHECK_EQ(stats_of(pool).live_blocks, 0);
  CHECK_NO_BLOCK(pool_malloc(pool, MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_FAILS(pool_synchronize(pool), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_FAILS(pool_reset(pool), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_OK(pool_free_async(pool, allocate(pool, 100), stream->handle));
  CHECK_EQ(BLOCK(pool_malloc(pool, 2 * MIB)), block);
}

static pool_t *new_crowded_pool(size_t size) {
  select_kind("mock_streams");
  pool_t *pool = new_pool(kind_provider());
  mock = kind_device(), stream = new_stream();
  crowd(pool, stream->handle, size);
  return pool;
}

static pool_result_t cycle(pool_t *pool, size_t size) {
  return pool_free_async(pool, allocate(pool, size), stream->handle);
}

TEST(a_crowded_streams_failed_event_is_reported_and_made_up_for) {
  FOR_EACH(operation, MOCK_RECORD, MOCK_QUERY) {
    pool_t *pool = new_crowded_pool(MIB);
    void *block = allocate(pool, MIB);
    stall(stream);
    mock_fail(mock, operation, POOL_ERROR_PROVIDER_SPECIFIC, 1);
    CHECK_FAILS(pool_free_async(pool, block, stream->handle), POOL_ERROR_PROVIDER_SPECIFIC);
    for (int i = 0; i < 30; i++) CHECK(!overlap(BLOCK(pool_malloc(pool, MIB)), MIB, block, MIB));
    drain(stream);
    CHECK_OK(pool_destroy(pool));
    CHECK_EQ(mock->events, 0);
  }
}

TEST(so_is_one_that_fails_as_a_stream_becomes_crowded) {
  for (int failing = 50; failing < 70; failing++) {
    pool_t *pool = new_crowded_pool(MIB);
    stream = new_stream();
    void *small = BLOCK(pool_malloc(pool, 100));
    for (int i = 0; i < failing; i++) CHECK_OK(cycle(pool, MIB));
    mock_fail(mock, MOCK_RECORD, POOL_ERROR_PROVIDER_SPECIFIC, 1);
    CHECK_FAILS(pool_free_async(pool, small, stream->handle), POOL_ERROR_PROVIDER_SPECIFIC);
    CHECK_OK(cycle(pool, MIB));
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(a_crowded_stream_works_off_its_events_at_two_for_each_free) {
  pool_t *pool = new_crowded_pool(MIB);
  stall(stream);
  for (int i = 0; i < 500; i++) CHECK_OK(cycle(pool, MIB));
  drain(stream);
  CHECK_OK(cycle(pool, MIB));
  // A stream that is not crowded ends them all, so this shows that `crowd` does its job.
  CHECK_GE(mock->events, 499);
  for (int i = 0; i < 500; i++) CHECK_OK(cycle(pool, MIB));
  CHECK_LE(mock->events, 40);
}

TEST(a_crowded_stream_sheds_the_sizes_that_it_has_outgrown_in_its_frees) {
  pool_t *pool = new_crowded_pool(4 * KIB);
  for (size_t size = 4 * KIB; size < 2 * MIB; size += 4 * KIB) {
    size_t records = mock->calls[MOCK_RECORD];
    void *block = allocate(pool, size);
    CHECK_EQ(mock->calls[MOCK_RECORD], records);
    CHECK_OK(pool_free_async(pool, block, stream->handle));
  }
  CHECK_LE(counters_of(pool).peak_reserved_bytes, 32 * MIB);
}

TEST(brief_streams_of_a_crowded_pool_leave_no_memory_behind) {
  select_kind("mock_streams");
  pool_t *pool = new_pool(kind_provider(), .chunk_size = 4 * MIB);
  crowd(pool, new_stream()->handle, 4 * MIB);
  for (int i = 0; i < 20; i++) {
    stream = new_stream();
    for (int j = 0; j < 100; j++) CHECK_OK(cycle(pool, 4 * MIB));
  }
  CHECK_LE(counters_of(pool).peak_reserved_bytes, 8 * MIB);
  CHECK_LE(kind_device()->events, 8);
}

TEST(a_destroy_that_cannot_wait_says_so) {
  pool_t *pool = new_pool(new_device(0));
  mock_fail(mock, MOCK_RECORD, POOL_ERROR_PROVIDER_SPECIFIC, 1);
  CHECK_NE(pool_free_async(pool, allocate(pool, 100), stream->handle), POOL_SUCCESS);
  CHECK_FAILS(pool_destroy(pool), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "no event could be recorded");
}

static pool_t *contended;
static pthread_t waiter;

static void *synchronize(void *work) {
  CHECK_OK(pool_synchronize(contended));
  CHECK(is_released(stream, (uintptr_t)work));
  return NULL;
}

static void start_waiter(void *(*body)(void *)) {
  CHECK_EQ(pthread_create(&waiter, NULL, body, (void *)(uintptr_t)stream->stalls), 0);
  usleep(30 * 1000);
}

static void wait_during_record(mock_t *unused, mock_operation_t operation) {
  (void)unused;
  if (operation == MOCK_RECORD && !waiter) start_waiter(synchronize);
}

TEST(a_wait_takes_in_a_free_whose_event_is_being_recorded) {
  contended = new_pool(new_device(0));
  mock->config.before = wait_during_record;
  stall(stream);
  CHECK_OK(pool_free_async(contended, allocate(contended, MIB), stream->handle));
  drain(stream);
  CHECK_EQ(pthread_join(waiter, NULL), 0);
}

TEST(so_it_does_on_a_crowded_stream) {
  contended = new_crowded_pool(MIB);
  mock->config.before = wait_during_record;
  stall(stream);
  CHECK_OK(pool_free_async(contended, allocate(contended, MIB), stream->handle));
  drain(stream);
  CHECK_EQ(pthread_join(waiter, NULL), 0);
  CHECK_EQ(mock->events, 0);
}

static pool_result_t (*record_in_mock)(void *, void *, void **, pool_native_error_t *);
static void *kept;

// The event is in the stream by now, so the second free's work comes after it.
static pool_result_t record_then_free(void *user, void *on, void **event, pool_native_error_t *error) {
  pool_result_t result = record_in_mock(user, on, event, error);
  void *block = kept;
  if (!block) return result;
  kept = NULL;
  stall(stream);
  CHECK_OK(pool_free_async(contended, block, stream->handle));
  stats_of(contended);
  return result;
}

TEST(a_kept_block_that_is_given_up_during_another_free_still_gets_an_event) {
  select_kind("mock_streams");
  kind_provider();
  mock = kind_device(), stream = new_stream();
  provider_ops_t ops = mock_ops(mock);
  record_in_mock = ops.record_event, ops.record_event = record_then_free;
  provider_t *provider;
  CHECK_OK(provider_create(&ops, mock, &provider));
  contended = new_pool(provider);
  void *too_long_to_keep = allocate(contended, 40 * MIB);
  crowd(contended, stream->handle, MIB);
  void *block = kept = allocate(contended, MIB);
  CHECK_OK(pool_free_async(contended, too_long_to_keep, stream->handle));
  for (int i = 0; i < 90; i++) CHECK(!overlap(BLOCK(pool_malloc(contended, MIB)), MIB, block, MIB));
  drain(stream);
  CHECK_OK(pool_synchronize(contended));
}

TEST(a_wait_is_not_ended_by_its_block_merging_with_a_newer_one) {
  contended = new_pool(new_device(0));
  void *older = allocate(contended, 512 * KIB), *newer = allocate(contended, 512 * KIB);
  stall(stream);
  CHECK_OK(pool_free_async(contended, older, stream->handle));
  start_waiter(synchronize);
  CHECK_OK(pool_free_async(contended, newer, stream->handle));
  CHECK_OK(pool_trim(contended, SIZE_MAX));
  allocate(contended, 900 * KIB);
  usleep(30 * 1000);
  drain(stream);
  CHECK_EQ(pthread_join(waiter, NULL), 0);
}

static void *allocate_a_mib(void *unused) {
  (void)unused;
  return BLOCK(pool_malloc(contended, MIB));
}

TEST(a_wait_for_memory_ends_when_another_thread_frees_some) {
  contended = new_pool(new_device(0), .limit = 2 * MIB);
  void *plain = BLOCK(pool_malloc(contended, MIB));
  stall(stream);
  CHECK_OK(pool_free_async(contended, allocate(contended, MIB), stream->handle));
  start_waiter(allocate_a_mib);
  CHECK_OK(pool_free(contended, plain));
  CHECK_EQ(pthread_join(waiter, NULL), 0);
}

TEST(a_failed_query_is_reported_and_loses_nothing) {
  pool_t *pool = new_pool(new_device(0), .limit = 2 * MIB);
  CHECK_OK(pool_free_async(pool, allocate(pool, 2 * MIB), stream->handle));
  mock_fail(mock, MOCK_QUERY, POOL_ERROR_PROVIDER_SPECIFIC, ALWAYS);
  CHECK_NO_BLOCK(pool_malloc(pool, MIB), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_FAILS(pool_synchronize(pool), POOL_ERROR_PROVIDER_SPECIFIC);
  mock_heal(mock);
  CHECK_OK(pool_free_async(pool, BLOCK(pool_malloc(pool, 2 * MIB)), stream->handle));
  mock_fail(mock, MOCK_QUERY, POOL_ERROR_PROVIDER_SPECIFIC, ALWAYS);
  CHECK_FAILS(pool_destroy(pool), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_EQ(mock->events + mock->allocations, 0);
}

TEST(a_lost_device_is_heard_on_free_and_nothing_waits_for_it) {
  pool_t *pool = new_pool(new_device(0));
  void *blocks[] = {allocate(pool, MIB), allocate(pool, 100), BLOCK(pool_malloc(pool, 100))};
  CHECK_OK(pool_record_stream(pool, blocks[2], stream->handle));
  stall(stream);
  CHECK_OK(pool_free_async(pool, allocate(pool, 3000), stream->handle));
  mock_fail(mock, MOCK_RECORD, PROVIDER_ERROR_FATAL, ALWAYS);
  CHECK_FAILS(pool_free_async(pool, blocks[0], stream->handle), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_CONTAINS(exception_get_what(), "failed for good: device lost");
  CHECK_NO_BLOCK(pool_malloc_async(pool, MIB, stream->handle), POOL_ERROR_PROVIDER_SPECIFIC);
  CHECK_OK(pool_free_async(pool, blocks[1], stream->handle));
  CHECK_OK(pool_free(pool, blocks[2]));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(mock->events + mock->allocations, 0);
}

TEST(a_free_without_bookkeeping_memory_loses_no_block) {
  mock_t *metadata = new_mock(.host = true);
  pool_t *pool = new_pool(new_device(0), .metadata_provider = metadata->provider);
  blocks_t blocks = allocate_many(pool, 2000, 100);
  mock_fail(metadata, MOCK_ALLOC, POOL_ERROR_OUT_OF_MEMORY, ALWAYS);
  stall(stream);
  size_t freed = 0;
  while (pool_free_async(pool, blocks.at[freed], stream->handle) == POOL_SUCCESS) freed++;
  CHECK_EQ(exception_get_code(), POOL_ERROR_OUT_OF_MEMORY);
  mock_heal(metadata);
  for (freed = blocks.count - stats_of(pool).live_blocks; freed < blocks.count; freed++) {
    CHECK_OK(pool_free_async(pool, blocks.at[freed], stream->handle));
  }
  drain(stream);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(mock->backed, 0);
}

TEST(a_stage_whose_event_fails_stays_held_and_one_that_stays_keeps_few) {
  chain_t *chain = write_chain(1, 10 * KIB);
  pipeline_t *pipeline = new_pipeline(chain->list, .provider = new_device(0));
  stage_t stage = acquire(pipeline);
  mock_fail(mock, MOCK_RECORD, POOL_ERROR_PROVIDER_SPECIFIC, 1);
  CHECK_FAILS(pipeline_release_async(pipeline, stage, stream->handle),
              POOL_ERROR_PROVIDER_SPECIFIC);
  for (int i = 0; i < 100; i++, acquire(pipeline)) {
    CHECK_OK(pipeline_release_async(pipeline, stage, stream->handle));
  }
  CHECK_EQ(mock->events, 1);
  CHECK_OK(pipeline_destroy(pipeline));
  CHECK_EQ(mock->events, 0);
}
