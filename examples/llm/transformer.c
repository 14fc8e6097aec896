#include "transformer.h"

#include <math.h>

#include "arithmetic.h"
#include "support.h"
#include "vocabulary.h"
#include "weights.h"

/* From the model's config.json. */
enum { LAYERS = 30, WIDTH = 576, MLP_WIDTH = 1536, HEADS = 9, KV_HEADS = 3 };
enum { HEAD_WIDTH = WIDTH / HEADS, KV_WIDTH = KV_HEADS * HEAD_WIDTH };
static const float ROPE_THETA = 100000;

struct transformer_t {
  weights_t *weights;
  size_t past;                          /* the tokens of earlier passes */
  float *keys[LAYERS], *values[LAYERS]; /* a row for each of those */
};

/* Each array has a row for each token of the pass. */
typedef struct {
  size_t tokens;
  float *state, *normed, *queries, *mixed, *gate, *up, *change;
} pass_t;

static float *new_rows(size_t count, size_t width) {
  return new_zeroed(count, width * sizeof(float));
}

transformer_t *transformer_open(const char *weights_path, size_t capacity) {
  transformer_t *model = new_zeroed(1, sizeof *model);
  model->weights = weights_open(weights_path, LAYERS);
  for (size_t layer = 0; layer < LAYERS; layer++) {
    model->keys[layer] = new_rows(capacity, KV_WIDTH);
    model->values[layer] = new_rows(capacity, KV_WIDTH);
  }
  return model;
}

void transformer_close(transformer_t *model) {
  for (size_t layer = 0; layer < LAYERS; layer++) {
    free(model->keys[layer]);
    free(model->values[layer]);
  }
  weights_close(model->weights);
  free(model);
}

/* Rotary position embedding. */
static void rotate(float *row, size_t width, size_t position) {
  for (size_t i = 0; i < HEAD_WIDTH / 2; i++) {
    float angle = position * (1 / powf(ROPE_THETA, 2.0f * i / HEAD_WIDTH));
    float cosine = cosf(angle), sine = sinf(angle);
    for (float *head = row; head < row + width; head += HEAD_WIDTH) {
      float x = head[i], y = head[i + HEAD_WIDTH / 2];
      head[i] = x * cosine - y * sine;
      head[i + HEAD_WIDTH / 2] = y * cosine + x * sine;
    }
  }
}

/* One token's attention to the first count keys and values. */
static void attend(float *out, const float *query, const float *keys, const float *values,
                   size_t count) {
  float scores[MAX_POSITIONS];
  for (size_t head = 0; head < HEADS; head++, out += HEAD_WIDTH, query += HEAD_WIDTH) {
    size_t column = head / (HEADS / KV_HEADS) * HEAD_WIDTH;
    for (size_t i = 0; i < count; i++)
      scores[i] = dot(query, keys + i * KV_WIDTH + column, HEAD_WIDTH) / sqrtf(HEAD_WIDTH);
    softmax(scores, count);
    for (size_t i = 0; i < HEAD_WIDTH; i++) out[i] = 0;
    for (size_t i = 0; i < count; i++)
      add_scaled(out, values + i * KV_WIDTH + column, scores[i], HEAD_WIDTH);
  }
}

static void normalise(const transformer_t *model, const pass_t *pass, const char *name) {
  const bf16_t *gain = weights_in_layer(model->weights, name, WIDTH);
  rms_norm(pass->normed, pass->state, gain, pass->tokens, WIDTH);
}

static void linear(const transformer_t *model, const pass_t *pass, const char *name,
                   const float *in, size_t in_width, float *out, size_t out_width) {
  const bf16_t *matrix = weights_in_layer(model->weights, name, in_width * out_width);
  project(out, in, matrix, pass->tokens, in_width, out_width);
}

static void run_attention(transformer_t *model, const pass_t *pass, size_t layer) {
  float *keys = model->keys[layer], *new_keys = keys + model->past * KV_WIDTH;
  float *values = model->values[layer], *new_values = values + model->past * KV_WIDTH;
  normalise(model, pass, "input_layernorm.weight");
  linear(model, pass, "self_attn.q_proj.weight", pass->normed, WIDTH, pass->queries, WIDTH);
  linear(model, pass, "self_attn.k_proj.weight", pass->normed, WIDTH, new_keys, KV_WIDTH);
  linear(model, pass, "self_attn.v_proj.weight", pass->normed, WIDTH, new_values, KV_WIDTH);
  for (size_t i = 0; i < pass->tokens; i++) {
    size_t position = model->past + i;
    rotate(pass->queries + i * WIDTH, WIDTH, position);
    rotate(new_keys + i * KV_WIDTH, KV_WIDTH, position);
    attend(pass->mixed + i * WIDTH, pass->queries + i * WIDTH, keys, values, position + 1);
  }
  linear(model, pass, "self_attn.o_proj.weight", pass->mixed, WIDTH, pass->change, WIDTH);
  add_scaled(pass->state, pass->change, 1, pass->tokens * WIDTH);
}

static void run_mlp(const transformer_t *model, const pass_t *pass) {
  normalise(model, pass, "post_attention_layernorm.weight");
  linear(model, pass, "mlp.gate_proj.weight", pass->normed, WIDTH, pass->gate, MLP_WIDTH);
  linear(model, pass, "mlp.up_proj.weight", pass->normed, WIDTH, pass->up, MLP_WIDTH);
  for (size_t i = 0; i < pass->tokens * MLP_WIDTH; i++)
    pass->up[i] *= pass->gate[i] / (1 + expf(-pass->gate[i]));
  linear(model, pass, "mlp.down_proj.weight", pass->up, MLP_WIDTH, pass->change, WIDTH);
  add_scaled(pass->state, pass->change, 1, pass->tokens * WIDTH);
}

/* The output layer shares its matrix with the embeddings. */
static int likeliest_token(const transformer_t *model, const bf16_t *embeddings,
                           const float *state) {
  float normed[WIDTH], logits[TOKEN_COUNT];
  rms_norm(normed, state, weights_resident(model->weights, "model.norm.weight", WIDTH), 1, WIDTH);
  project(logits, normed, embeddings, 1, WIDTH, TOKEN_COUNT);
  int best = 0;
  for (int token = 1; token < TOKEN_COUNT; token++)
    if (logits[token] > logits[best]) best = token;
  return best;
}

int transformer_predict(transformer_t *model, const int *tokens, size_t count) {
  pass_t pass = {.tokens = count, .state = new_rows(count, 5 * WIDTH + 2 * MLP_WIDTH)};
  pass.normed = pass.state + count * WIDTH;
  pass.queries = pass.normed + count * WIDTH;
  pass.mixed = pass.queries + count * WIDTH;
  pass.change = pass.mixed + count * WIDTH;
  pass.gate = pass.change + count * WIDTH;
  pass.up = pass.gate + count * MLP_WIDTH;

  const bf16_t *embeddings =
      weights_resident(model->weights, "model.embed_tokens.weight", TOKEN_COUNT * WIDTH);
  for (size_t i = 0; i < count; i++)
    widen(pass.state + i * WIDTH, embeddings + tokens[i] * WIDTH, WIDTH);

  for (size_t layer = 0; layer < LAYERS; layer++) {
    weights_begin_layer(model->weights);
    run_attention(model, &pass, layer);
    run_mlp(model, &pass);
    weights_end_layer(model->weights);
  }
  model->past += count;

  int next = likeliest_token(model, embeddings, pass.state + (count - 1) * WIDTH);
  free(pass.state);
  return next;
}
