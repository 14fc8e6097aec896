/* Streams the layers through two slots: one is refilled while the model computes with the other.
 * Every call that llm makes to libpool is in this file. */
#include "weights.h"

#include <pool.h>
#include <string.h>

#include "support.h"

struct weights_t {
  pipeline_t *pipeline;
  const pipeline_stage_t *resident;
  const pipeline_stage_t *layer;
};

static void check(pool_result_t result) {
  if (result != POOL_SUCCESS) fail("%s", exception_get_what());
}

weights_t *weights_open(const char *path, size_t layer_count, const weights_options_t *options) {
  if (options->budget || options->mapped || options->print_stats)
    fail("--budget, --mapped and --stats are for llm-cached");
  weights_t *weights = new_zeroed(1, sizeof *weights);
  pipeline_options_t streaming = {
      .struct_size = sizeof streaming,
      .slots = 2,
      .flags = options->direct ? PIPELINE_FLAG_DIRECT : 0,
  };
  check(pipeline_create_from_array(&path, 1, &streaming, &weights->pipeline));
  check(pipeline_get_resident(weights->pipeline, 0, &weights->resident));

  size_t stage_count;
  check(pipeline_get_stage_count(weights->pipeline, &stage_count));
  if (stage_count != layer_count) fail("%s: %zu layers, not %zu", path, stage_count, layer_count);
  return weights;
}

void weights_close(weights_t *weights) {
  check(pipeline_destroy(weights->pipeline));
  free(weights);
}

void weights_begin_layer(weights_t *weights) {
  check(pipeline_acquire(weights->pipeline, &weights->layer));
}

void weights_end_layer(weights_t *weights) {
  check(pipeline_release(weights->pipeline, weights->layer));
}

static const bf16_t *find_tensor(const pipeline_stage_t *stage, const char *name, size_t count) {
  pipeline_part_info_t part = {.struct_size = sizeof part};
  check(pipeline_stage_find_part_info(stage, name, &part));
  if (strcmp(part.dtype, "BF16") != 0 || part.size != count * sizeof(bf16_t))
    fail("%s: %s is not %zu BF16 numbers", part.path, part.name, count);
  return part.data;
}

const bf16_t *weights_in_layer(weights_t *weights, const char *name, size_t count) {
  return find_tensor(weights->layer, name, count);
}

const bf16_t *weights_resident(weights_t *weights, const char *name, size_t count) {
  return find_tensor(weights->resident, name, count);
}

/* A pipeline cannot know which rows will be wanted, so it has brought them all. */
void weights_begin_rows(weights_t *weights, const row_t *rows, size_t count, const bf16_t **data) {
  find_rows_in_layer(weights, rows, count, data);
}

void weights_end_rows(weights_t *weights) { (void)weights; }
