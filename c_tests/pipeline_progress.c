// Statistics, and the progress callback.
#include "support/pipelines.h"

TEST(statistics_count_by_stage_and_add_up) {
  write_safetensors("m.safetensors", tensors_named("h.0.a h.0.b h.1.a h.2.a wte"));
  pipeline_t *pipeline = new_pipeline("m.safetensors", .slots = 1);
  // Ending with the only slot held, so that nothing is being loaded.
  for (size_t i = 0; i < 6; i++) CHECK_OK(pipeline_release(pipeline, acquire(pipeline)));
  acquire(pipeline);

  size_t sizes[] = {size_for("h.0.a") + size_for("h.0.b"), size_for("h.1.a"), size_for("h.2.a"),
                    size_for("wte")};
  size_t loads[] = {3, 2, 2, 1};
  pipeline_stats_t sum = {.struct_size = sizeof sum};
  for (size_t i = 0; i < 4; i++) {
    pipeline_stats_t stats = stage_stats(i < 3 ? stage_at(pipeline, i) : resident_of(pipeline, 0));
    CHECK_EQ(stats.loads, loads[i]);
    CHECK_EQ(stats.bytes_read, loads[i] * sizes[i]);
    CHECK_EQ(stats.acquires, i < 3 ? loads[i] : 0);
    CHECK_GT(stats.load_ns, 0);
    sum.loads += stats.loads, sum.bytes_read += stats.bytes_read, sum.acquires += stats.acquires;
    sum.load_ns += stats.load_ns, sum.wait_ns += stats.wait_ns;
  }
  pipeline_stats_t total = pipeline_stats(pipeline);
  CHECK_EQ(memcmp(&total, &sum, sizeof sum), 0);
}

TEST(waiting_is_charged_to_the_stage_that_was_late) {
  chain_t *chain = write_chain(2, KIB);
  gate_t *gate = new_gate(1);
  pipeline_t *pipeline = new_pipeline(chain->list, GATED_BY(gate));
  wait_until_stopped_at(gate);
  run_stages(pipeline, chain, 0, 1);
  open_gate_once_blocked(gate);
  run_stages(pipeline, chain, 1, 1);
  CHECK_EQ(stage_stats(stage_at(pipeline, 0)).wait_ns, 0);
  CHECK_GT(stage_stats(stage_at(pipeline, 1)).wait_ns, 0);
}

static struct {
  atomic_size_t loaded, reports;
} heard[4];

// The last entry is for resident tensors.
static void record(void *user, stage_t stage, size_t loaded, size_t total) {
  pipeline_stage_info_t info = stage_info(stage);
  bool is_resident = info.index == SIZE_MAX;
  CHECK(user == heard && total == info.size && loaded <= total);
  if (!is_resident) CHECK_NE(gettid(), getpid());
  size_t index = is_resident ? 3 : info.index;
  size_t previous = atomic_exchange(&heard[index].loaded, loaded);
  CHECK(loaded > previous || total == 0);
  heard[index].reports++;
}

TEST(progress_rises_about_a_mib_at_a_time_and_is_complete_before_acquire) {
  tensor_t tensors[] = {{"h.0.a", .size = 5 * MIB + 1},
                        {"h.0.b", .size = 10},
                        {"h.1.a", .size = 0},
                        {"h.2.a", .size = 100},
                        {"wte", .size = 2 * MIB}};
  write_safetensors("m.safetensors", TENSORS(tensors));
  FOR_EACH(threads, 1, 4) {
    memset(heard, 0, sizeof heard);
    pipeline_t *pipeline = new_pipeline("m.safetensors", .slots = 3, .loader_threads = threads,
                                        .on_progress = record, .user = heard);
    CHECK_EQ(heard[3].loaded, 2 * MIB);
    for (size_t i = 0; i < 3; i++) {
      size_t size = stage_info(acquire(pipeline)).size;
      CHECK_EQ(heard[i].loaded, size);
      CHECK_GE(heard[i].reports, size / MIB ?: 1);
      CHECK_LE(heard[i].reports, size / MIB + 2);
    }
    CHECK_OK(pipeline_destroy(pipeline));
  }
}

static pool_result_t never_run(void *user, stage_t stage, const pipeline_data_t *inputs,
                               size_t count, pipeline_step_t *step, pool_native_error_t *error) {
  (void)user, (void)stage, (void)inputs, (void)count, (void)step, (void)error;
  FAIL("a stage ran on a loader thread");
}

static void call_back_in(void *user, stage_t stage, size_t loaded, size_t total) {
  (void)stage, (void)loaded, (void)total;
  pipeline_t *pipeline = *(pipeline_t **)user;
  CHECK_FAILS(pipeline_acquire(pipeline, &(stage_t){0}), POOL_ERROR_INVALID_STATE);
  CHECK_FAILS(pipeline_execute(pipeline, never_run, NULL, NULL, 0, NULL, NULL),
              POOL_ERROR_INVALID_STATE);
  CHECK_FAILS(pipeline_destroy(pipeline), POOL_ERROR_INVALID_STATE);
  CHECK_EQ(pipeline_stats(pipeline).failed_loads, 0);
  heard[0].reports++;
}

TEST(the_callback_may_ask_about_its_pipeline_but_not_wait_for_it) {
  chain_t *chain = write_chain(3, KIB);
  pipeline_t *pipeline = new_pipeline(chain->list, .flags = PIPELINE_FLAG_LAZY,
                                      .on_progress = call_back_in, .user = &pipeline);
  run_passes(pipeline, chain, 1);
  CHECK_OK(pipeline_destroy(pipeline));
  CHECK_GE(heard[0].reports, 3);
}
