// NULLs, indexes that are out of range, and bad options.
#include "support/pipelines.h"

#define REFUSED(call) CHECK_FAILS(call, POOL_ERROR_INVALID_ARGUMENT)
#define OUT(type) (&(type){.struct_size = sizeof(type)})

static pool_result_t do_nothing(void *user, stage_t stage, const pipeline_data_t *inputs,
                                size_t count, pipeline_step_t *step, pool_native_error_t *error) {
  (void)user, (void)stage, (void)inputs, (void)count, (void)step, (void)error;
  return POOL_SUCCESS;
}

TEST(a_null_that_is_not_allowed_is_refused_and_changes_nothing) {
  chain_t *chain = write_chain(3, KIB);
  pipeline_t *pipeline = new_pipeline(chain->list), *made = UNTOUCHED;
  REFUSED(pipeline_create(NULL, NULL, &made));
  REFUSED(pipeline_create("0.tvn", NULL, NULL));
  REFUSED(pipeline_create_from_array(NULL, 1, NULL, &made));
  REFUSED(pipeline_create_from_array((const char *[]){"0.tvn", NULL}, 2, NULL, &made));
  REFUSED(pipeline_create_from_array((const char *[]){"0.tvn"}, 1, NULL, NULL));
  REFUSED(pipeline_destroy(NULL));
  REFUSED(pipeline_rewind(NULL));
  REFUSED(pipeline_execute(NULL, do_nothing, NULL, NULL, 0, NULL, NULL));
  REFUSED(pipeline_execute(pipeline, NULL, NULL, NULL, 0, NULL, NULL));
  REFUSED(pipeline_execute(pipeline, do_nothing, NULL, NULL, 1, NULL, NULL));
  CHECK_NO_BLOCK(pipeline_step_add_output(NULL, 1), POOL_ERROR_INVALID_ARGUMENT);

  stage_t held = acquire(pipeline), stage = UNTOUCHED;
  const void *data = UNTOUCHED;
  FOR_EACH(has_object, false, true) {
    pipeline_t *whole = has_object ? pipeline : NULL;
    stage_t one = has_object ? held : NULL;
#define OR_NULL(argument) (has_object ? NULL : (argument))
    REFUSED(pipeline_get_stage_count(whole, OR_NULL(&(size_t){0})));
    REFUSED(pipeline_get_info(whole, OR_NULL(OUT(pipeline_info_t))));
    REFUSED(pipeline_get_stats(whole, OR_NULL(OUT(pipeline_stats_t))));
    REFUSED(pipeline_get_buffer_info(whole, 0, OR_NULL(OUT(pipeline_buffer_info_t))));
    REFUSED(pipeline_get_stage(whole, 0, OR_NULL(&stage)));
    REFUSED(pipeline_get_resident(whole, 0, OR_NULL(&stage)));
    REFUSED(pipeline_acquire(whole, OR_NULL(&stage)));
    REFUSED(pipeline_acquire_timeout(whole, 1000, OR_NULL(&stage)));
    REFUSED(pipeline_release(whole, OR_NULL(held)));
    REFUSED(pipeline_stage_get_info(one, OR_NULL(OUT(pipeline_stage_info_t))));
    REFUSED(pipeline_stage_get_stats(one, OR_NULL(OUT(pipeline_stats_t))));
    REFUSED(pipeline_stage_get_part_info(one, 0, OR_NULL(OUT(pipeline_part_info_t))));
    REFUSED(pipeline_stage_find_part_info(one, "weights", OR_NULL(OUT(pipeline_part_info_t))));
    REFUSED(pipeline_stage_get_part(one, "weights", OR_NULL(&data), NULL));
  }
  REFUSED(pipeline_stage_find_part_info(held, NULL, OUT(pipeline_part_info_t)));
  REFUSED(pipeline_stage_get_part(held, NULL, &data, NULL));
  CHECK(made == UNTOUCHED && stage == UNTOUCHED && data == UNTOUCHED);
  CHECK_OK(pipeline_stage_get_part(held, "weights", &data, NULL));
  CHECK_OK(pipeline_release(pipeline, held));
  run_stages(pipeline, chain, 1, 3);
}

TEST(an_index_past_the_end_is_refused) {
  pipeline_t *pipeline = new_pipeline(write_chain(2, KIB)->list);
  FOR_EACH(index, 2, SIZE_MAX) {
    REFUSED(pipeline_get_stage(pipeline, index, &(stage_t){0}));
    REFUSED(pipeline_get_resident(pipeline, index, &(stage_t){0}));
    REFUSED(pipeline_get_buffer_info(pipeline, index, OUT(pipeline_buffer_info_t)));
    REFUSED(pipeline_stage_get_part_info(stage_at(pipeline, 0), index, OUT(pipeline_part_info_t)));
  }
}

TEST(bad_options_are_refused) {
  const char *list = write_chain(2, KIB)->list;
  for (uint64_t flag = PIPELINE_FLAG_LAZY << 1; flag; flag <<= 1) {
    refusal_of(list, POOL_ERROR_INVALID_ARGUMENT, .flags = flag);
  }
  FOR_EACH(alignment, 3, 96, (size_t)1 << 41, SIZE_MAX) {
    refusal_of(list, POOL_ERROR_INVALID_ALIGNMENT, .alignment = alignment);
  }
  FOR_EACH(threads, 17, SIZE_MAX) {
    CHECK_CONTAINS(refusal_of(list, POOL_ERROR_INVALID_ARGUMENT, .loader_threads = threads), "16");
  }
}

TEST(a_pipeline_has_at_most_256_placements) {
  pipeline_placement_t placements[257];
  const char *names = "";
  for (size_t i = 0; i < COUNT(placements); i++) {
    placements[i] = (pipeline_placement_t){text("t%zu", i), NULL};
    names = text("%s t%zu", names, i);
  }
  write_safetensors("m.safetensors", tensors_named(names));
  pipeline_t *pipeline =
      new_pipeline("m.safetensors", .placements = placements, .placement_count = 256);
  CHECK_EQ(pipeline_info(pipeline).buffer_count, 257);
  CHECK_CONTAINS(refusal_of("m.safetensors", POOL_ERROR_INVALID_ARGUMENT, PLACEMENTS(placements)),
                 "256");
}

TEST(paths_and_options_are_copied) {
  write_safetensors("m.safetensors", tensors_named("h.0.a h.0.b h.1.a h.2.a"));
  char path[] = "m.safetensors", prefix[] = "h", part[] = "a";
  pipeline_placement_t placements[] = {{part, NULL}};
  pipeline_options_t options = *PIPELINE_OPTIONS(.layer_prefix = prefix, PLACEMENTS(placements),
                                                 .flags = PIPELINE_FLAG_LAZY);
  pipeline_t *pipeline = create_pipeline(path, &options);
  *path = *prefix = *part = '?';
  explicit_bzero(placements, sizeof placements);
  explicit_bzero(&options, sizeof options);
  CHECK_EQ(chdir("/"), 0);
  CHECK_TEXT(stage_info(stage_at(pipeline, 0)).path, "m.safetensors");
  CHECK_TEXT(take_layout(pipeline), "h.0.a h.0.b | h.1.a | h.2.a");
}
