// pipeline_execute, and the outputs that it passes on.
#include "support/heap.h"
#include "support/pipelines.h"

// What a run does and has done. Each output's bytes follow from the step that made it.
typedef struct {
  chain_t *chain;
  pipeline_t *pipeline;
  size_t next_stage, steps;
  size_t shape;  // picks the count and sizes of each stage's outputs
  size_t last_count, last_sizes[8];
  // Runs after the outputs are made, and may fail the stage.
  pool_result_t (*extra)(stage_t stage, pipeline_step_t *step, pool_native_error_t *error);
} run_t;

static run_t run;

static void check_latest_outputs(const pipeline_data_t *data, size_t count) {
  CHECK_EQ(count, run.last_count);
  for (size_t i = 0; i < count; i++) {
    CHECK_EQ(data[i].size, run.last_sizes[i]);
    check_noise(data[i].data, data[i].size, (run.steps * 8 + i) << 32);
  }
}

static pool_result_t run_stage(void *user, stage_t stage, const pipeline_data_t *inputs,
                               size_t input_count, pipeline_step_t *step,
                               pool_native_error_t *error) {
  CHECK(user == &run && is_filled(error, sizeof *error, 0));
  size_t index = run.next_stage++;
  check_stage(run.chain, stage, index);
  size_t sizes[] = {100, 0, 70000, 1, 4096, 9000, 20000}, pick = index * 3 + run.shape;
  size_t count = (pick + 1) % 5;
  for (size_t i = 0; i < count; i++) {
    size_t size = sizes[(pick + i) % COUNT(sizes)];
    make_noise(BLOCK(pipeline_step_add_output(step, size)), size, (run.steps * 8 + 8 + i) << 32);
  }
  // Only now, so that an output that overlaps an input is caught.
  check_latest_outputs(inputs, input_count);
  run.steps++;
  run.last_count = count;
  for (size_t i = 0; i < count; i++) run.last_sizes[i] = sizes[(pick + i) % COUNT(sizes)];
  return run.extra ? run.extra(stage, step, error) : POOL_SUCCESS;
}

#define prepare(count, ...)                             \
  (run = (run_t){.chain = write_chain(count, 2 * KIB)}, \
   run.pipeline = new_pipeline(run.chain->list, __VA_ARGS__))

static const pipeline_data_t *outputs;
static size_t output_count;

static pool_result_t execute(const pipeline_data_t *inputs, size_t count) {
  run.next_stage = 0;
  if (count == 0) run.last_count = 0;
  return pipeline_execute(run.pipeline, run_stage, &run, inputs, count, &outputs, &output_count);
}

static void execute_and_check(const pipeline_data_t *inputs, size_t count) {
  CHECK_OK(execute(inputs, count));
  CHECK_EQ(run.next_stage, run.chain->count);
  check_latest_outputs(outputs, output_count);
}

TEST(each_stage_gets_the_outputs_of_the_one_before) {
  char input[300];
  make_noise(input, sizeof input, 0);
  FOR_EACH(count, 1, 2, 7) {
    FOR_EACH(slots, 1, 3) {
      prepare(count, .slots = slots);
      for (run.shape = 0; run.shape < 7; run.shape++) {
        run.steps = 0, run.last_count = 1, run.last_sizes[0] = sizeof input;
        execute_and_check(&(pipeline_data_t){input, sizeof input}, 1);
      }
      CHECK_EQ(pipeline_stats(run.pipeline).acquires, 7 * count);
      CHECK_OK(pipeline_destroy(run.pipeline));
    }
  }
}

TEST(outputs_can_be_the_next_calls_inputs) {
  FOR_EACH(count, 1, 2, 3, 4) {
    prepare(count);
    output_count = 0;
    for (run.shape = 0; run.shape < 12; run.shape++) execute_and_check(outputs, output_count);
    CHECK_OK(pipeline_destroy(run.pipeline));
  }
}

TEST(outputs_outlast_a_pass_by_hand_and_need_not_be_asked_for) {
  prepare(3);
  CHECK_OK(pipeline_execute(run.pipeline, run_stage, &run, NULL, 0, NULL, NULL));
  execute_and_check(NULL, 0);
  run_stages(run.pipeline, run.chain, 0, 5);
  check_latest_outputs(outputs, output_count);
  // It starts from the first stage, wherever the last pass stopped.
  execute_and_check(outputs, output_count);
}

static size_t provider_calls(const mock_t *mock) {
  return mock->calls[MOCK_ALLOC] + mock->calls[MOCK_FREE];
}

TEST(a_pass_like_an_earlier_one_allocates_nothing) {
  FOR_EACH(count, 1, 4, 5) {
    FOR_EACH(feeds_back, false, true) {
      mock_t *mock = new_mock(.host = true);
      size_t at_start = heap_calls();
      prepare(count, .provider = mock->provider);
      CHECK_GT(heap_calls(), at_start);
      // Outputs that are fed back must be kept apart from the next pass's, which takes a second
      // set.
      for (size_t i = 0; i < (feeds_back ? 3 : 1); i++)
        execute_and_check(outputs, i ? output_count : 0);
      size_t warm_provider = provider_calls(mock), warm_heap = heap_calls();
      for (size_t i = 0; i < 5; i++) execute_and_check(outputs, feeds_back ? output_count : 0);
      CHECK_EQ(provider_calls(mock), warm_provider);
      CHECK_EQ(heap_calls(), warm_heap);
      CHECK_OK(pipeline_destroy(run.pipeline));
      CHECK_EQ(mock->allocations, 0);
    }
  }
}

static mock_t *device;
static size_t wanted_count, wanted_size;

static pool_result_t add_untouched(void *user, stage_t stage, const pipeline_data_t *inputs,
                                   size_t input_count, pipeline_step_t *step,
                                   pool_native_error_t *error) {
  (void)stage, (void)inputs, (void)input_count, (void)error;
  for (size_t i = 0; i < wanted_count; i++) {
    if (!pipeline_step_add_output(step, wanted_size))
      return *(pool_result_t *)user = exception_get_code();
  }
  return POOL_SUCCESS;
}

// Returns why an output was refused.
static pool_result_t execute_adding(size_t count, size_t size) {
  pool_result_t refusal = POOL_SUCCESS;
  wanted_count = count, wanted_size = size;
  pipeline_data_t untouchable = {map_memory(PAGE, PROT_NONE), PAGE};
  pool_result_t result = pipeline_execute(run.pipeline, add_untouched, &refusal, &untouchable, 1,
                                          &outputs, &output_count);
  CHECK_EQ(result, refusal ? POOL_ERROR_CALLBACK : POOL_SUCCESS);
  return refusal;
}

TEST(outputs_are_whole_allocations_of_their_provider_and_are_never_touched) {
  device = new_mock();
  prepare(3, .output_provider = device->provider);
  CHECK_OK(execute_adding(2, 16 * PAGE));
  CHECK_EQ(output_count, 2);
  for (size_t i = 0; i < 2; i++) CHECK(mock_is_allocation(device, outputs[i].data, 16 * PAGE));
  size_t warm = provider_calls(device);
  CHECK_OK(execute_adding(1, 100));
  CHECK_EQ(provider_calls(device), warm);
}

TEST(outputs_that_keep_growing_do_not_pile_up) {
  device = new_mock();
  prepare(3, .output_provider = device->provider);
  for (size_t pages = 1; pages <= 50; pages++) CHECK_OK(execute_adding(1, pages * PAGE));
  CHECK_LE(device->allocations, 3);
}

TEST(an_output_that_cannot_be_had_is_null) {
  device = new_mock(.capacity = MIB);
  prepare(2, .output_provider = device->provider);
  CHECK_EQ(execute_adding(1, 2 * MIB), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_EQ(execute_adding(1, SIZE_MAX), POOL_ERROR_OUT_OF_MEMORY);
  CHECK_OK(execute_adding(1, KIB));
}

TEST(a_stage_has_at_most_4096_outputs) {
  prepare(1, .output_provider =
                 new_fixed(map_memory(GIB, PROT_NONE), GIB, .flags = PROVIDER_FLAG_NO_HOST_ACCESS));
  CHECK_OK(execute_adding(4096, 8));
  CHECK_EQ(output_count, 4096);
  CHECK_EQ(execute_adding(4097, 8), POOL_ERROR_LIMIT_EXCEEDED);
}

static size_t failing_stage;

static pool_result_t fail_at_one(stage_t stage, pipeline_step_t *step, pool_native_error_t *error) {
  (void)step;
  if (stage_info(stage).index != failing_stage) return POOL_SUCCESS;
  *error = (pool_native_error_t){-77, "NPU %s\nfell over"};
  return 12345;
}

TEST(a_callbacks_failure_has_its_native_code_and_stage_and_rewinds) {
  prepare(5);
  heard_t *heard = listen_for_failures();
  for (failing_stage = 0; failing_stage < 5; failing_stage++) {
    run.extra = fail_at_one;
    outputs = UNTOUCHED, output_count = 99;
    CHECK_EQ(execute(NULL, 0), POOL_ERROR_CALLBACK);
    CHECK(outputs == UNTOUCHED && output_count == 99 && run.next_stage == failing_stage + 1);
    exception_info_t failure = last_failure();
    CHECK(failure.native_code == -77 && failure.stage == failing_stage && !failure.provider);
    CHECK_CONTAINS(failure.what, "NPU %s");
    CHECK_CONTAINS(failure.what, run.chain->paths[failing_stage]);
    CHECK_LACKS(failure.what, "\n");
    CHECK(heard->count == failing_stage + 1 && heard->last.stage == failing_stage);
    run_passes(run.pipeline, run.chain, 1);
    run.extra = NULL;
    execute_and_check(NULL, 0);
  }
  CHECK_FAILS(pool_trim(NULL, 0), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(last_failure().stage, SIZE_MAX);
}

TEST(a_failed_call_can_be_repeated_with_the_outputs_that_were_its_inputs) {
  prepare(4);
  run.shape = 1;
  execute_and_check(NULL, 0);
  CHECK_GT(output_count, 0);
  run_t before = run;
  run.extra = fail_at_one, failing_stage = 3;
  CHECK_EQ(execute(outputs, output_count), POOL_ERROR_CALLBACK);
  run = before;
  execute_and_check(outputs, output_count);
}

TEST(a_failed_load_ends_the_call_and_rewinds) {
  prepare(4, .flags = PIPELINE_FLAG_LAZY);
  CHECK_EQ(truncate("2.tvn", 10), 0);
  CHECK_EQ(execute(NULL, 0), POOL_ERROR_IO);
  CHECK(last_failure().stage == 2 && last_failure().native_code == ESTALE && run.next_stage == 2);
  run_stages(run.pipeline, run.chain, 0, 2);
}

TEST(no_stage_may_be_held_before_the_call) {
  prepare(3);
  stage_t held = acquire(run.pipeline);
  CHECK_EQ(execute(NULL, 0), POOL_ERROR_INVALID_STATE);
  check_stage(run.chain, held, 0);
  CHECK_OK(pipeline_release(run.pipeline, held));
  execute_and_check(NULL, 0);
}

static void try_to_interfere(void *stage) {
  pipeline_t *pipeline = run.pipeline;
  CHECK_FAILS(pipeline_acquire(pipeline, &(stage_t){0}), POOL_ERROR_INVALID_STATE);
  CHECK_FAILS(pipeline_acquire_timeout(pipeline, 0, &(stage_t){0}), POOL_ERROR_INVALID_STATE);
  CHECK_FAILS(pipeline_release(pipeline, stage), POOL_ERROR_INVALID_STATE);
  CHECK_FAILS(pipeline_rewind(pipeline), POOL_ERROR_INVALID_STATE);
  CHECK_FAILS(pipeline_execute(pipeline, run_stage, &run, NULL, 0, NULL, NULL),
              POOL_ERROR_INVALID_STATE);
  CHECK_FAILS(pipeline_destroy(pipeline), POOL_ERROR_INVALID_STATE);
  CHECK_EQ(pipeline_stats(pipeline).acquires, stage_info(stage).index + 1);
}

static pool_result_t call_libpool(stage_t stage, pipeline_step_t *step,
                                  pool_native_error_t *error) {
  (void)step, (void)error;
  CHECK_EQ(gettid(), getpid());
  try_to_interfere((void *)stage);
  on_new_thread(try_to_interfere, (void *)stage);
  pipeline_t *inner = new_pipeline(run.chain->list);
  run_passes(inner, run.chain, 1);
  return pipeline_destroy(inner);
}

TEST(a_callback_may_ask_about_its_pipeline_and_run_another_but_not_move_its_own) {
  prepare(3);
  run.extra = call_libpool;
  execute_and_check(NULL, 0);
}
