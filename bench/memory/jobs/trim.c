#include "memory/jobs/trim.h"

#include <dlfcn.h>
#include <stdbool.h>

#include "support/require.h"

static const char *last_found = "";

static void *library_of(void *symbol) {
  Dl_info info;
  return symbol && dladdr(symbol, &info) ? info.dli_fbase : NULL;
}

/* glibc's malloc_trim is always there, but does nothing for another library's heap. */
static void *find_beside_malloc(const char *name) {
  void *symbol = dlsym(RTLD_DEFAULT, name);
  if (library_of(symbol) != library_of(dlsym(RTLD_DEFAULT, "malloc"))) return NULL;
  last_found = name;
  return symbol;
}

void trim(void) {
  int (*malloc_trim)(size_t keep);
  int (*mallctl)(const char *name, void *old, size_t *old_size, void *new, size_t new_size);
  void (*mi_collect)(bool force);
  void (*release_free_memory)(void);

  if ((malloc_trim = find_beside_malloc("malloc_trim"))) {
    malloc_trim(0);
  } else if ((mallctl = find_beside_malloc("mallctl"))) {
    REQUIRE(mallctl("thread.tcache.flush", NULL, NULL, NULL, 0) == 0);
    REQUIRE(mallctl("arena.4096.purge", NULL, NULL, NULL, 0) == 0); /* 4096 means every arena */
  } else if ((mi_collect = find_beside_malloc("mi_collect"))) {
    mi_collect(true);
  } else if ((release_free_memory = find_beside_malloc("MallocExtension_ReleaseFreeMemory"))) {
    release_free_memory();
  } else {
    last_found = "nothing";
  }
}

const char *trimmed_by(void) { return last_found; }
