/* Memory that can be mapped twice. ../send_frame.c does so from another process. */
#include <pool.h>
#include <unistd.h>

int main(void) {
  provider_t *provider;
  pool_t *pool;
  /* NULL asks for a memfd. A name such as "/frames" asks for POSIX shared memory. */
  if (POOL_CHECK(provider_create_shared_memory(NULL, NULL, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  int *counter = pool_malloc(pool, sizeof *counter);
  if (!counter) return POOL_CHECK(exception_get_code());

  int fd;
  pool_handle_t handle;
  void *view;
  if (POOL_CHECK(pool_export_block(counter, &fd, &handle))) return 1;
  if (POOL_CHECK(pool_open_block(fd, &handle, sizeof handle, 0, &view, NULL))) return 1;
  close(fd);

  *counter = 42;
  printf("written at %p, read at %p: %d\n", (void *)counter, view, *(int *)view);
  if (*(int *)view != 42 || POOL_CHECK(pool_close_block(view))) return 1;

  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}
