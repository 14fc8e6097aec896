// A library whose constructor, destructor and thread-local storage all need malloc.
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
