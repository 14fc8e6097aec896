/* SmolLM2-135M, which has Llama's architecture. */
#pragma once

#include <stddef.h>

enum { MAX_POSITIONS = 8192 };

typedef struct transformer_t transformer_t;

/* It can be fed capacity tokens in all. */
transformer_t *transformer_open(const char *weights_path, size_t capacity);
void transformer_close(transformer_t *model);

/* Feeds it more tokens, in one pass over the layers, and returns the likeliest to come next. */
int transformer_predict(transformer_t *model, const int *tokens, size_t count);
