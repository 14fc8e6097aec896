/* Stands in for examples/llm/weights.c, without libpool. It maps the whole file or, with
 * READ_EVERYTHING, reads it all into memory. It trusts the file. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/require.h"
#include "weights.h"

struct weights_t {
  char *file;
  size_t size;
  char *header;
  const char *tensors;
  size_t layer, layer_count;
};

static char *bring_in(int file, size_t size) {
#ifdef READ_EVERYTHING
  char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(bytes != MAP_FAILED);
  madvise(bytes, size, MADV_HUGEPAGE); /* as libpool asks for its slots */
  REQUIRE(pread(file, bytes, size, 0) == (ssize_t)size);
#else
  char *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
  REQUIRE(bytes != MAP_FAILED);
#endif
  return bytes;
}

weights_t *weights_open(const char *path, size_t layer_count, const weights_options_t *options) {
  (void)options;
  weights_t *weights = malloc(sizeof *weights);
  int file = open(path, O_RDONLY);
  REQUIRE(weights && file >= 0);
  *weights = (weights_t){.size = lseek(file, 0, SEEK_END), .layer_count = layer_count};
  weights->file = bring_in(file, weights->size);
  close(file);

  uint64_t header_size;
  memcpy(&header_size, weights->file, sizeof header_size);
  weights->header = strndup(weights->file + sizeof header_size, header_size);
  REQUIRE(weights->header);
  weights->tensors = weights->file + sizeof header_size + header_size;
  return weights;
}

void weights_close(weights_t *weights) {
  munmap(weights->file, weights->size);
  free(weights->header);
  free(weights);
}

void weights_begin_layer(weights_t *weights) { (void)weights; }

void weights_end_layer(weights_t *weights) {
  weights->layer = (weights->layer + 1) % weights->layer_count;
}

const bf16_t *weights_resident(weights_t *weights, const char *name, size_t count) {
  const char *entry = strstr(weights->header, name);
  REQUIRE(entry && (entry = strstr(entry, "\"data_offsets\":[")));
  char *comma;
  size_t start = strtoull(strchr(entry, '[') + 1, &comma, 10);
  REQUIRE(strtoull(comma + 1, NULL, 10) - start == count * sizeof(bf16_t));
  return (const bf16_t *)(weights->tensors + start);
}

const bf16_t *weights_in_layer(weights_t *weights, const char *name, size_t count) {
  char whole_name[128];
  snprintf(whole_name, sizeof whole_name, "model.layers.%zu.%s", weights->layer, name);
  return weights_resident(weights, whole_name, count);
}

void weights_begin_rows(weights_t *weights, const row_t *rows, size_t count, const bf16_t **data) {
  find_rows_in_layer(weights, rows, count, data);
}

void weights_end_rows(weights_t *weights) { (void)weights; }
