/* A model's tensors: those of one layer at a time, and those outside any layer. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The upper half of a float. */
typedef uint16_t bf16_t;

typedef struct weights_t weights_t;

weights_t *weights_open(const char *path, size_t layer_count);
void weights_close(weights_t *weights);

/* Moves to the next layer. After the last comes the first again. */
void weights_begin_layer(weights_t *weights);
void weights_end_layer(weights_t *weights);

/* A tensor of count numbers. A layer's lasts until weights_end_layer. */
const bf16_t *weights_in_layer(const weights_t *weights, const char *name, size_t count);
const bf16_t *weights_resident(const weights_t *weights, const char *name, size_t count);
