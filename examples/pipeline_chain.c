/* Five .tvn models take turns in two slots, and each one's output is the next one's input. */
#include <pool.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MODELS = 5, WIDTH = 4, PROGRAM_SIZE_AT = 224 };

/* A toy model: its program is one operator, and its weights are the right-hand sides. */
static bool write_model(const char *path, char sign, int operand) {
  char header[4096] = {[PROGRAM_SIZE_AT] = sizeof sign};
  int weights[WIDTH] = {operand, operand, operand, operand};
  FILE *file = fopen(path, "wb");
  if (!file) return false;
  fwrite(header, sizeof header, 1, file);
  fwrite(&sign, sizeof sign, 1, file);
  fwrite(weights, sizeof weights, 1, file);
  return fclose(file) == 0;
}

/* Where a runtime would hand the stage to its NPU. */
static pool_result_t run_model(void *user, const pipeline_stage_t *stage,
                               const pipeline_data_t *inputs, size_t input_count,
                               pipeline_step_t *step, pool_native_error_t *error) {
  (void)user, (void)input_count;
  const void *program, *weights;
  int *output = pipeline_step_add_output(step, inputs[0].size);
  if (!output || pipeline_stage_get_part(stage, "program", &program, NULL) ||
      pipeline_stage_get_part(stage, "weights", &weights, NULL)) {
    exception_copy_what(error->message, sizeof error->message);
    return POOL_ERROR_CALLBACK;
  }
  const int *left = inputs[0].data, *right = weights;
  for (int i = 0; i < WIDTH; i++) {
    output[i] = *(const char *)program == '+' ? left[i] + right[i] : left[i] * right[i];
  }
  return POOL_SUCCESS;
}

static bool run_chain(void) {
  pipeline_t *pipeline;
  if (POOL_CHECK(pipeline_create("0.tvn;1.tvn;2.tvn;3.tvn;4.tvn", NULL, &pipeline))) return false;

  bool is_right = true;
  for (int pass = 0; pass < 3 && is_right; pass++) {
    int x[WIDTH] = {pass, 10, 20, 30};
    pipeline_data_t input = {x, sizeof x};
    const pipeline_data_t *outputs;
    is_right = !POOL_CHECK(pipeline_execute(pipeline, run_model, NULL, &input, 1, &outputs, NULL));
    for (int i = 0; i < WIDTH && is_right; i++) {
      int y = ((const int *)outputs[0].data)[i];
      printf("%d -> %d%s", x[i], y, i + 1 < WIDTH ? ", " : "\n");
      is_right = y == ((x[i] + 1) * 2 + 3) * 4 + 5;
    }
  }
  return !POOL_CHECK(pipeline_destroy(pipeline)) && is_right;
}

int main(void) {
  char folder[] = P_tmpdir "/pipeline-chain-XXXXXX", paths[MODELS][16];
  if (!mkdtemp(folder) || chdir(folder)) return 1;
  bool is_right = true;
  for (int i = 0; i < MODELS; i++) {
    snprintf(paths[i], sizeof paths[i], "%d.tvn", i);
    is_right &= write_model(paths[i], i % 2 ? '*' : '+', i + 1);
  }
  is_right = is_right && run_chain();
  for (int i = 0; i < MODELS; i++) unlink(paths[i]);
  return rmdir(folder) || !is_right;
}
