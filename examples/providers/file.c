/* Blocks in a file, which grows as they need it. provider_create_file takes a path instead. */
#include <pool.h>
#include <string.h>
#include <unistd.h>

int main(void) {
  FILE *file = tmpfile();
  if (!file) return 1;
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_file_fd(fileno(file), NULL, &provider))) return 1;
  fclose(file); /* the provider has a descriptor of its own */
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  char *note = pool_malloc(pool, 100);
  if (!note) return POOL_CHECK(exception_get_code());
  strcpy(note, "hello");

  /* What is written to the block is in the file. */
  int fd;
  uint64_t offset;
  char text[sizeof "hello"];
  if (POOL_CHECK(pool_get_descriptor(note, &fd, &offset))) return 1;
  if (pread(fd, text, sizeof text, (off_t)offset) != sizeof text) return 1;
  if (memcmp(text, "hello", sizeof text) != 0) return 1;
  printf("the file says \"%s\"\n", text);

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
