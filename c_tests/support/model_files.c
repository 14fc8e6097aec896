#include "model_files.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>

static char *folder;
static pid_t owner;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
  (void)status, (void)type, (void)place;
  return remove(path);
}

static void remove_folder(void) {
  if (getpid() == owner) CHECK_EQ(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

void work_in_new_folder(const char *parent) {
  if (folder) return;
  folder = realpath(mkdtemp(text("%s/libpool-XXXXXX", parent ?: getenv("TMPDIR") ?: "/tmp")), NULL);
  CHECK(folder && chdir(folder) == 0);
  owner = getpid();
  atexit(remove_folder);
}

uint64_t seed_of(const char *name) {
  uint64_t seed = 0xcbf29ce484222325;
  for (; *name; name++) seed = (seed ^ (unsigned char)*name) * 0x100000001b3;
  return seed;
}

static uint64_t noise_at(size_t offset, uint64_t seed) {
  uint64_t word = (seed + offset) * 0x9e3779b97f4a7c15;
  return word ^ word >> 29;
}

void make_noise(void *start, size_t size, uint64_t seed) {
  size_t at = 0;
  for (; at + 8 <= size; at += 8) memcpy((char *)start + at, &(uint64_t){noise_at(at, seed)}, 8);
  memcpy((char *)start + at, &(uint64_t){noise_at(at, seed)}, size - at);
}

void check_noise(const void *start, size_t size, uint64_t seed) {
  size_t at = 0;
  for (uint64_t word; at + 8 <= size; at += 8) {
    memcpy(&word, (const char *)start + at, 8);
    if (word != noise_at(at, seed)) FAIL("of %zu bytes, those at %zu are wrong", size, at);
  }
  CHECK_EQ(memcmp((const char *)start + at, &(uint64_t){noise_at(at, seed)}, size - at), 0);
}

static void write_at(const char *path, int flags, size_t offset, const void *bytes, size_t size) {
  work_in_new_folder(NULL);
  int fd = open(path, O_WRONLY | flags, 0600);
  CHECK_EQ(pwrite(fd, bytes, size, offset), size);
  CHECK_EQ(close(fd), 0);
}

// Not O_TRUNC, after which ext4 writes the file to disk at close.
void write_file(const char *path, const void *bytes, size_t size) {
  write_at(path, O_CREAT, 0, bytes, size);
  if (file_size(path) != size) CHECK_EQ(truncate(path, size), 0);
}

void write_text(const char *path, const char *contents) {
  write_file(path, contents, strlen(contents));
}

void patch_file(const char *path, size_t offset, const void *bytes, size_t size) {
  write_at(path, 0, offset, bytes, size);
}

void patch_number(const char *path, size_t offset, uint64_t value, size_t size) {
  patch_file(path, offset, &value, size);
}

size_t file_size(const char *path) {
  struct stat status;
  CHECK_EQ(stat(path, &status), 0);
  return status.st_size;
}

char *read_file(const char *path) {
  size_t size = file_size(path);
  char *contents = calloc(size + 1, 1);
  int fd = open(path, O_RDONLY);
  CHECK_EQ(read(fd, contents, size), size);
  close(fd);
  return contents;
}

char *repeated(const char *piece, size_t times) {
  char *result = calloc(strlen(piece) * times + 1, 1), *end = result;
  while (times--) end = stpcpy(end, piece);
  return result;
}

// Adds zeros, and returns where they are.
static char *extend(bytes_t *bytes, size_t size) {
  if (bytes->size + size >= bytes->capacity) {
    bytes->capacity = 2 * bytes->capacity + size + 1;
    bytes->at = realloc(bytes->at, bytes->capacity);
  }
  bytes->size += size;
  return memset(bytes->at + bytes->size - size, 0, size);
}

void put(bytes_t *bytes, const void *piece, size_t size) {
  if (size) memcpy(extend(bytes, size), piece, size);
}

void put_number(bytes_t *bytes, uint64_t value, size_t size) { put(bytes, &value, size); }

static void put_noise(bytes_t *bytes, size_t size, uint64_t seed) {
  make_noise(extend(bytes, size), size, seed);
}

static void save(const char *path, bytes_t bytes) {
  write_file(path, bytes.at, bytes.size);
  free(bytes.at);
}

void write_raw(const char *path, size_t size) {
  bytes_t file = {0};
  put_noise(&file, size, seed_of(path));
  save(path, file);
}

void write_tvn(const char *path, tvn_t tvn) {
  bytes_t file = {0};
  put_noise(&file, TVN_HEADER + (tvn.extended_size ?: tvn.extended_pages * 4096u),
            -seed_of(path) / 3);
  file.at[1] = tvn.extended_pages;
  memcpy(file.at + TVN_EXTENDED_SIZE_AT, &tvn.extended_size, 4);
  memcpy(file.at + TVN_PROGRAM_SIZE_AT, &(uint64_t){tvn.program}, 8);
  put_noise(&file, tvn.program, ~seed_of(path));
  put_noise(&file, tvn.weights, seed_of(path));
  save(path, file);
}

size_t size_for(const char *name) { return 1 + seed_of(name) % 3000; }

tensors_t tensors_named(const char *names) {
  tensor_t *tensors = calloc(strlen(names) / 2 + 1, sizeof *tensors);
  size_t count = 0;
  for (char *rest, *name = strtok_r(strdup(names), " ", &rest); name;
       name = strtok_r(NULL, " ", &rest)) {
    tensors[count++] = (tensor_t){.name = name, .size = size_for(name)};
  }
  return (tensors_t){tensors, count};
}

static tensor_t with_defaults(tensor_t tensor) {
  return tensor.dtype ? tensor : (tensor_t){tensor.name, tensor.size, "I8", 24, 1, {tensor.size}};
}

void write_safetensors(const char *path, tensors_t tensors) {
  bytes_t json = {0}, file = {0};
  FILE *out = open_memstream(&json.at, &json.size);
  fprintf(out, "{\"__metadata__\":{\"format\":\"pt\"}");
  for (size_t i = 0, offset = 0; i < tensors.count; offset += tensors.at[i++].size) {
    tensor_t tensor = with_defaults(tensors.at[i]);
    fprintf(out, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", tensor.name, tensor.dtype);
    for (size_t j = 0; j < tensor.rank; j++) fprintf(out, "%s%lu", j ? "," : "", tensor.shape[j]);
    fprintf(out, "],\"data_offsets\":[%zu,%zu]}", offset, offset + tensor.size);
  }
  fprintf(out, "}  ");
  fclose(out);
  put_number(&file, json.size, 8);
  put(&file, json.at, json.size);
  free(json.at);
  for (size_t i = 0; i < tensors.count; i++) {
    put_noise(&file, tensors.at[i].size, seed_of(tensors.at[i].name));
  }
  save(path, file);
}

static void put_json(bytes_t *bytes, const char *json) {
  for (; *json; json++) put_number(bytes, *json == '\'' ? '"' : *json, 1);
}

void write_safetensors_header(const char *path, const char *json, size_t data_size) {
  bytes_t file = {0};
  put_number(&file, strlen(json), 8);
  put_json(&file, json);
  extend(&file, data_size);
  save(path, file);
}

void write_json(const char *path, const char *json) {
  bytes_t file = {0};
  put_json(&file, json);
  save(path, file);
}

void put_gguf_string(bytes_t *bytes, const char *string) {
  put_number(bytes, strlen(string), 8);
  put(bytes, string, strlen(string));
}

bytes_t *add_gguf_key(gguf_t *gguf, const char *key, uint32_t type) {
  gguf->key_count++;
  put_gguf_string(&gguf->metadata, key);
  put_number(&gguf->metadata, type, 4);
  return &gguf->metadata;
}

gguf_t gguf_split(size_t number, size_t count, size_t all_tensors) {
  gguf_t gguf = {0};
  put_number(add_gguf_key(&gguf, "split.no", GGUF_U16), number, 2);
  put_number(add_gguf_key(&gguf, "split.count", GGUF_U16), count, 2);
  put_number(add_gguf_key(&gguf, "split.tensors.count", GGUF_I32), all_tensors, 4);
  return gguf;
}

void write_gguf(const char *path, tensors_t tensors, gguf_t gguf) {
  size_t alignment = gguf.alignment ?: 32;
  if (gguf.alignment) put_number(add_gguf_key(&gguf, "general.alignment", GGUF_U32), alignment, 4);
  bytes_t file = {0};
  put(&file, "GGUF", 4);
  put_number(&file, gguf.version ?: 3, 4);
  put_number(&file, tensors.count, 8);
  put_number(&file, gguf.key_count, 8);
  put(&file, gguf.metadata.at, gguf.metadata.size);
  for (size_t i = 0, offset = 0; i < tensors.count; i++) {
    tensor_t tensor = with_defaults(tensors.at[i]);
    put_gguf_string(&file, tensor.name);
    put_number(&file, tensor.rank, 4);
    for (size_t j = tensor.rank; j--;) put_number(&file, tensor.shape[j], 8);
    put_number(&file, tensor.ggml_type, 4);
    put_number(&file, offset, 8);
    offset += tensor.size + -tensor.size % alignment;
  }
  for (size_t i = 0; i < tensors.count; i++) {
    extend(&file, -file.size % alignment);
    put_noise(&file, tensors.at[i].size, seed_of(tensors.at[i].name));
  }
  save(path, file);
}
