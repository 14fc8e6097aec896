/* Answers a prompt with SmolLM2-135M-Instruct, with two of its 30 layers in memory at a time.
 * weights.c has the pipeline.
 *
 *   llm FOLDER PROMPT MAX_TOKENS [--ids]
 *
 * FOLDER holds the model's model.safetensors, vocab.json and merges.txt. --ids prints token ids in
 * place of text: a line of the prompt's, and a line of the answer's. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "support.h"
#include "tokenizer.h"
#include "transformer.h"

static const char SYSTEM_TURN[] =
    "system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face";

static char *fill_in(const char *template, const char *value) {
  char *text;
  if (asprintf(&text, template, value) < 0) fail("out of memory");
  return text;
}

static vocabulary_t *open_vocabulary(const char *folder) {
  char *vocab = fill_in("%s/vocab.json", folder), *merges = fill_in("%s/merges.txt", folder);
  vocabulary_t *vocabulary = vocabulary_open(vocab, merges);
  free(vocab);
  free(merges);
  return vocabulary;
}

/* The model's chat template, up to where the answer starts. */
static int *tokenize_chat(const vocabulary_t *vocabulary, const char *question, size_t *count) {
  char *user_turn = fill_in("user\n%s", question);
  const char *turns[] = {SYSTEM_TURN, user_turn, "assistant\n"};
  enum { TURNS = sizeof turns / sizeof *turns, IDS_ROUND_A_TURN = 3 };
  size_t room = 0;
  for (size_t i = 0; i < TURNS; i++) room += strlen(turns[i]) + IDS_ROUND_A_TURN;

  int *ids = new_zeroed(room, sizeof *ids), *next = ids;
  for (size_t i = 0; i < TURNS; i++) {
    if (i > 0) {
      *next++ = END_OF_TURN;
      next += tokenize(vocabulary, "\n", next);
    }
    *next++ = START_OF_TURN;
    next += tokenize(vocabulary, turns[i], next);
  }
  free(user_turn);
  *count = next - ids;
  return ids;
}

static void print_token(const token_t *token, bool as_id) {
  if (as_id)
    printf("%d ", token->id);
  else if (token->id >= SPECIAL_TOKEN_COUNT)
    fwrite(token->bytes, 1, token->size, stdout);
  fflush(stdout);
}

int main(int argc, char **argv) {
  bool as_ids = argc == 5 && strcmp(argv[4], "--ids") == 0;
  if (argc != 4 && !as_ids) fail("usage: llm FOLDER PROMPT MAX_TOKENS [--ids]");
  char *end;
  long max_tokens = strtol(argv[3], &end, 10);
  if (*end || max_tokens < 1 || max_tokens > MAX_POSITIONS)
    fail("MAX_TOKENS is \"%s\", not a number from 1 to %d", argv[3], MAX_POSITIONS);

  vocabulary_t *vocabulary = open_vocabulary(argv[1]);
  size_t count;
  int *prompt = tokenize_chat(vocabulary, argv[2], &count);
  if (count + max_tokens > MAX_POSITIONS)
    fail("the prompt's %zu tokens and %ld more pass the model's limit of %d", count, max_tokens,
         MAX_POSITIONS);
  if (as_ids) {
    for (size_t i = 0; i < count; i++) print_token(&vocabulary->by_id[prompt[i]], true);
    putchar('\n');
  }

  char *path = fill_in("%s/model.safetensors", argv[1]);
  transformer_t *model = transformer_open(path, count + max_tokens);
  int token = transformer_predict(model, prompt, count);
  for (long made = 1;; made++) {
    print_token(&vocabulary->by_id[token], as_ids);
    if (token == END_OF_TURN || made == max_tokens) break;
    token = transformer_predict(model, &token, 1);
  }
  putchar('\n');

  transformer_close(model);
  vocabulary_close(vocabulary);
  free(path);
  free(prompt);
  return EXIT_SUCCESS;
}
