/* A model's tensors: those of one layer at a time, and those outside any layer. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The upper half of a float. */
typedef uint16_t bf16_t;

/* options.c says what these mean. */
typedef struct {
  size_t budget; /* in bytes */
  bool direct, mapped, print_stats;
} weights_options_t;

/* Row index of a layer's tensor, which has row_count rows of width numbers. */
typedef struct {
  const char *name;
  size_t index, row_count, width;
} row_t;

typedef struct weights_t weights_t;

weights_t *weights_open(const char *path, size_t layer_count, const weights_options_t *options);
void weights_close(weights_t *weights);

/* Moves to the next layer. After the last comes the first again. */
void weights_begin_layer(weights_t *weights);
void weights_end_layer(weights_t *weights);

/* A tensor of count numbers. A layer's lasts until weights_end_layer, and a resident one until
 * weights_close. */
const bf16_t *weights_in_layer(weights_t *weights, const char *name, size_t count);
const bf16_t *weights_resident(weights_t *weights, const char *name, size_t count);

/* Puts the address of rows[i] in data[i]. They last until weights_end_rows. */
void weights_begin_rows(weights_t *weights, const row_t *rows, size_t count, const bf16_t **data);
void weights_end_rows(weights_t *weights);

/* All that weights_begin_rows has to do where the whole layer is in memory. */
static inline void find_rows_in_layer(weights_t *weights, const row_t *rows, size_t count,
                                      const bf16_t **data) {
  for (size_t i = 0; i < count; i++) {
    row_t row = rows[i];
    const bf16_t *tensor = weights_in_layer(weights, row.name, row.row_count * row.width);
    data[i] = tensor + row.index * row.width;
  }
}
