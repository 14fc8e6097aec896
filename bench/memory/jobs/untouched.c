/* Memory that is asked for and hardly written, and for contrast, memory that is written in full. */
#include <sys/sysinfo.h>
#include <sys/wait.h>
#include <unistd.h>

#include "memory/jobs/blocks.h"
#include "memory/jobs/jobs.h"
#include "memory/jobs/outcome.h"

void run_sparse(void) {
  block_t *buffers = NULL;
  for (int i = 0; i < 1000; i++) add_partly_written_block(&buffers, MIB, 8 * KIB);
  rest();
  free_all(buffers);
}

void run_calloc(void) {
  enum { SIZE = 950 * MIB, USED = 4 * KIB, ROUNDS = 20 };
  unsigned char *table = NULL;
  for (int round = 0; round < ROUNDS; round++) {
    free(table);
    table = allocated(calloc(1, SIZE));
    check_bytes(table + SIZE / 2, USED, 0);
    table[SIZE / 2] = 1;
  }
  rest();
  check_bytes(table + SIZE / 2, 1, 1);
  free(table);
}

/* The kernel refuses to fork a process with a writable mapping larger than RAM and swap. */
void run_fork(void) {
  enum { SIZE = 256 * MIB };
  struct sysinfo machine;
  REQUIRE(sysinfo(&machine) == 0);
  size_t count = (machine.totalram + machine.totalswap) * machine.mem_unit * 3 / 2 / SIZE;
  void *blocks[count];
  for (size_t i = 0; i < count; i++) blocks[i] = allocated(malloc(SIZE));
  for (size_t i = 0; i < count; i++) free(blocks[i]);

  pid_t child = fork();
  if (child == 0) _exit(EXIT_SUCCESS);
  int status;
  if (child < 0 || waitpid(child, &status, 0) != child || status != 0) fail("fork failed");
  rest();
}

void run_dense(void) {
  block_t *blocks = NULL;
  add_blocks(&blocks, (sizes_t){16, KIB}, 256 * MIB);
  add_blocks(&blocks, (sizes_t){KIB, 256 * KIB}, 256 * MIB);
  add_block(&blocks, 256 * MIB);
  rest();
  free_all(blocks);
}
