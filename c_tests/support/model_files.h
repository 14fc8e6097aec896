// Writes model files, whose bytes follow from their names so that a test can check every one.
// The first write moves the process to a new folder, which is removed if the test passes.
#ifndef MODEL_FILES_H
#define MODEL_FILES_H

#include "fixtures.h"

// Call before any write, to choose where that folder is.
void work_in_new_folder(const char *parent);

// Unlike paint's, this pattern does not repeat, so a MiB in the wrong place does not pass.
uint64_t seed_of(const char *name);
void make_noise(void *start, size_t size, uint64_t seed);
void check_noise(const void *start, size_t size, uint64_t seed);

void write_file(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *contents);
void patch_file(const char *path, size_t offset, const void *bytes, size_t size);
void patch_number(const char *path, size_t offset, uint64_t value, size_t size);
size_t file_size(const char *path);
char *read_file(const char *path);
char *repeated(const char *piece, size_t times);

// Its seed is seed_of(path).
void write_raw(const char *path, size_t size);

enum { TVN_HEADER = 4096, TVN_EXTENDED_SIZE_AT = 188, TVN_PROGRAM_SIZE_AT = 224 };
// The weights' seed is seed_of(path), and the program's is its complement.
typedef struct {
  size_t program, weights;
  uint32_t extended_size;
  uint8_t extended_pages;  // counts if extended_size is 0
} tvn_t;
void write_tvn(const char *path, tvn_t tvn);

// Its seed is seed_of(name). Without a dtype, it is a vector of I8.
typedef struct {
  const char *name;
  size_t size;
  const char *dtype;
  uint32_t ggml_type;
  size_t rank;
  uint64_t shape[33];  // outermost first
} tensor_t;

typedef struct {
  const tensor_t *at;
  size_t count;
} tensors_t;
#define TENSORS(array) ((tensors_t){array, COUNT(array)})

// From names with spaces between them. Each has size_for(name) bytes.
tensors_t tensors_named(const char *names);
size_t size_for(const char *name);

void write_safetensors(const char *path, tensors_t tensors);
// Takes any header, with ' for ". The data is zeros.
void write_safetensors_header(const char *path, const char *json, size_t data_size);
void write_json(const char *path, const char *json);

// Bytes that are put together piece by piece.
typedef struct {
  char *at;
  size_t size, capacity;
} bytes_t;
void put(bytes_t *bytes, const void *piece, size_t size);
void put_number(bytes_t *bytes, uint64_t value, size_t size);

enum { GGUF_U16 = 2, GGUF_U32 = 4, GGUF_I32 = 5, GGUF_STRING = 8, GGUF_ARRAY = 9 };
enum { GGUF_VERSION_AT = 4, GGUF_TENSOR_COUNT_AT = 8, GGUF_KEY_COUNT_AT = 16, GGUF_HEADER = 24 };
typedef struct {
  uint32_t version;    // 3 by default
  uint32_t alignment;  // by default 32, and not stated
  bytes_t metadata;
  size_t key_count;
} gguf_t;
void put_gguf_string(bytes_t *bytes, const char *string);
// Starts an entry, and returns where to put its value.
bytes_t *add_gguf_key(gguf_t *gguf, const char *key, uint32_t type);
gguf_t gguf_split(size_t number, size_t count, size_t all_tensors);
void write_gguf(const char *path, tensors_t tensors, gguf_t gguf);

#endif
