/* dump_tensors PATHS PASSES buffered|direct ALIGNMENT [LAYER_PREFIX]
 *
 * Writes each pass's stages and then the resident tensors. A stage is a line of JSON. So is each of
 * its parts, with its bytes after it. */
#include <inttypes.h>
#include <pool.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) (POOL_CHECK(call) == POOL_SUCCESS ? (void)0 : exit(EXIT_FAILURE))

static void dump_part(const pipeline_stage_t *stage, size_t index) {
  pipeline_part_info_t part = {.struct_size = sizeof part};
  MUST(pipeline_stage_get_part_info(stage, index, &part));
  const void *data;
  size_t size;
  MUST(pipeline_stage_get_part(stage, part.name, &data, &size));
  printf("{\"name\": \"%s\", \"dtype\": \"%s\", \"address\": %" PRIuPTR ", \"size\": %zu, ",
         part.name, part.dtype, (uintptr_t)data, size);
  printf("\"shape\": [");
  for (size_t i = 0; i < part.rank; i++) printf("%s%" PRIu64, i ? ", " : "", part.shape[i]);
  puts("]}");
  fwrite(data, 1, size, stdout);
}

static void dump_stage(const pipeline_stage_t *stage) {
  pipeline_stage_info_t info = {.struct_size = sizeof info};
  MUST(pipeline_stage_get_info(stage, &info));
  printf("{\"name\": \"%s\", \"part_count\": %zu}\n", info.name, info.part_count);
  for (size_t i = 0; i < info.part_count; i++) dump_part(stage, i);
}

int main(int argc, char **argv) {
  if (argc != 5 && argc != 6) return EXIT_FAILURE;
  pipeline_options_t options = {
      .struct_size = sizeof options,
      .flags = strcmp(argv[3], "direct") == 0 ? PIPELINE_FLAG_DIRECT : 0,
      .alignment = strtoul(argv[4], NULL, 10),
      .layer_prefix = argv[5],
  };
  pipeline_t *pipeline;
  size_t count;
  MUST(pipeline_create(argv[1], &options, &pipeline));
  MUST(pipeline_get_stage_count(pipeline, &count));

  const pipeline_stage_t *stage;
  for (size_t left = count * strtoul(argv[2], NULL, 10); left > 0; left--) {
    MUST(pipeline_acquire(pipeline, &stage));
    dump_stage(stage);
    MUST(pipeline_release(pipeline, stage));
  }
  /* Last, to show that no refill has written over them. */
  MUST(pipeline_get_resident(pipeline, 0, &stage));
  dump_stage(stage);
  return POOL_CHECK(pipeline_destroy(pipeline));
}
