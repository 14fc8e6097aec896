// Leaks 100 MiB in small blocks for each byte on stdin.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile leaked;

static void serve(void) {
  for (int i = 0; i < 100 << 10; i++) leaked = malloc(1024);
}

int main(void) {
  for (char request; read(STDIN_FILENO, &request, 1) == 1;) serve();
  pthread_exit(NULL);
}
