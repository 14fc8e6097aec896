/* SmolLM2's tokens, and the pairs of them that merge into others. */
#pragma once

#include <stddef.h>

/* The special tokens, such as <|im_start|>, come first. */
enum { TOKEN_COUNT = 49152, SPECIAL_TOKEN_COUNT = 17, START_OF_TURN = 1, END_OF_TURN = 2 };

typedef struct {
  const char *bytes;
  size_t size;
  int id;
  size_t left_size; /* of the first of the two that it is merged from, or 0 */
} token_t;

typedef struct {
  char *text; /* where the tokens' bytes are */
  token_t by_id[TOKEN_COUNT];
  token_t *by_bytes[TOKEN_COUNT];
} vocabulary_t;

vocabulary_t *vocabulary_open(const char *vocab_path, const char *merges_path);
void vocabulary_close(vocabulary_t *vocabulary);

/* The token with these bytes, or NULL. */
token_t *vocabulary_find(const vocabulary_t *vocabulary, const char *bytes, size_t size);
