// A C program that loads its C++ from the library named, and so has no C++ runtime as it starts.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "require.h"

#ifdef REPLACES
// As a program does that replaces these two, and has its runtime linked statically.
static _Alignas(16) char arena[4096];
static size_t used, deletes;

void *_Znwm(size_t size) { return arena + (used += (size + 15) & ~15); }
void _ZdlPv(void *block) { deletes += block != NULL; }
#endif

int main(int argc, char **argv) {
  void *library = dlopen(argv[argc - 1], RTLD_NOW | RTLD_LOCAL);
  REQUIRE(library);
  int (*run)(void) = dlsym(library, "use_objects_and_arrays");
  REQUIRE(run() == 3);
#ifdef REPLACES
  REQUIRE(used == 32 && deletes == 2);
#else
  run = dlsym(library, "catch_bad_alloc");
  REQUIRE(run());
#endif
}
