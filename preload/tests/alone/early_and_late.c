// Allocates before any constructor has run and after every destructor, and forks in between.
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "require.h"

static char *relocating, *before_constructors;
static int handlers_run;

static void use_heap(void) {
  for (size_t size = 1; size < 4000000; size *= 7) {
    char *block = calloc(size, 1);
    REQUIRE(block && !block[size - 1]);
    free(block);
  }
}

static char *keep(void) {
  char *block = malloc(100);
  if (block) *block = 'k';
  return block;
}

// The loader calls this as it relocates the program, when there is no environment yet.
static void (*resolve(void))(void) {
  relocating = keep();
  return use_heap;
}
void use_heap_indirectly(void) __attribute__((ifunc("resolve")));

static void at_fork(void) {
  use_heap();
  handlers_run++;
}

static void start(void) {
  before_constructors = keep();
  pthread_atfork(at_fork, at_fork, at_fork);
  // Past 32, the list of them is on the heap.
  for (int i = 0; i < 100; i++) atexit(use_heap);
}
__attribute__((used, section(".preinit_array"))) static void (*const starter)(void) = start;

__attribute__((destructor)) static void end(void) { use_heap(); }

// Streams are flushed last of all.
static ssize_t write_last(void *cookie, const char *bytes, size_t size) {
  (void)cookie, (void)bytes, (void)size;
  use_heap();
  _exit(0);
}

static void *fork_once(void *unused) {
  pid_t child = fork();
  REQUIRE(handlers_run == 2);
  if (child == 0) _exit(0);
  int status;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
  return unused;
}

int main(void) {
  use_heap_indirectly();
  char *early[] = {relocating, before_constructors};
  for (int i = 0; i < 2; i++) {
    REQUIRE(malloc_usable_size(early[i]) >= 100);
    char *grown = realloc(early[i], 100000);
    REQUIRE(grown && *grown == 'k');
    free(grown);
  }
  pthread_t thread;
  REQUIRE(!pthread_create(&thread, NULL, fork_once, NULL) && !pthread_join(thread, NULL));
  fputc('x', fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_last}));
  return 1;
}
