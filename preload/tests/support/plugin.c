// A library whose constructor, destructor and thread-local storage all need malloc.
#include <malloc.h>
#include <stdbool.h>
#include <stdlib.h>

// Too large for the loader's reserve.
static __thread size_t counts[8192];
static void *block;

__attribute__((weak)) void while_loading(void);

__attribute__((constructor)) static void start(void) {
  block = malloc(300000);
  if (while_loading) while_loading();
}

__attribute__((destructor)) static void end(void) { free(realloc(block, 600000)); }

size_t count_in_thread(void) { return block ? ++counts[8191] : 0; }

void *give_block_of_constructor(void) {
  void *given = block;
  block = NULL;
  return given;
}

void *make_block(size_t size, bool is_aligned) {
  return is_aligned ? aligned_alloc(256, size) : calloc(1, size);
}

size_t grow_and_free(void *given, size_t size) {
  given = realloc(given, size);
  size_t usable = malloc_usable_size(given);
  free(given);
  return usable;
}
