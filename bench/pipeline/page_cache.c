/* page_cache count|evict FILE: prints how many of the file's bytes are cached, after any eviction.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/require.h"

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  int file = open(argv[2], O_RDONLY);
  REQUIRE(file >= 0);
  if (strcmp(argv[1], "evict") == 0) {
    REQUIRE(fdatasync(file) == 0); /* dirty pages would stay */
    REQUIRE(posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0);
  }

  size_t size = lseek(file, 0, SEEK_END), page_size = sysconf(_SC_PAGESIZE);
  size_t pages = (size + page_size - 1) / page_size, cached = 0;
  void *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
  unsigned char *states = malloc(pages);
  REQUIRE(mapping != MAP_FAILED && states && mincore(mapping, size, states) == 0);
  for (size_t i = 0; i < pages; i++) cached += states[i] & 1;
  printf("%zu\n", cached * page_size);
  free(states);
  return EXIT_SUCCESS;
}
