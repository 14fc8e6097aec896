/* SQLite with all its memory in a pool.
 *
 *   sqlite LIMIT SQL    LIMIT is the pool's limit in bytes, 0 for none, or "malloc" for no pool.
 *
 * The exit status is SQLite's result code: at the limit, SQLITE_NOMEM. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pool.h>
#include <sqlite3.h>

/* SQLite passes its allocator no context, so the pool is a global. */
static pool_t *pool;

static int clamp_to_int(size_t size) { return size > INT_MAX ? INT_MAX : (int)size; }

static void *on_malloc(int size) { return pool_malloc(pool, (size_t)size); }
static void *on_realloc(void *block, int size) { return pool_realloc(pool, block, (size_t)size); }
static void on_free(void *block) { POOL_CHECK(pool_free(pool, block)); }
static int on_roundup(int size) { return clamp_to_int(pool_good_size(pool, (size_t)size)); }

static int on_size(void *block) {
  size_t size = 0;
  if (block) POOL_CHECK(pool_get_usable_size(pool, block, &size));
  return clamp_to_int(size);
}

static int on_init(void *unused) {
  (void)unused;
  return SQLITE_OK;
}

/* Must come before any other call to SQLite. */
static int give_sqlite_the_pool(void) {
  sqlite3_mem_methods methods = {
      .xMalloc = on_malloc,
      .xFree = on_free,
      .xRealloc = on_realloc,
      .xSize = on_size,
      .xRoundup = on_roundup,
      .xInit = on_init,
  };
  /* SQLite's own statistics take a global lock round every allocation; the pool needs none. */
  int result = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  return result == SQLITE_OK ? sqlite3_config(SQLITE_CONFIG_MALLOC, &methods) : result;
}

static int print_row(void *unused, int columns, char **values, char **names) {
  (void)unused, (void)names;
  for (int i = 0; i < columns; i++)
    printf("%s%c", values[i] ? values[i] : "", i + 1 < columns ? '|' : '\n');
  return 0;
}

static int run(const char *sql) {
  sqlite3 *db = NULL;
  int result = sqlite3_open(":memory:", &db);
  if (result == SQLITE_OK) result = sqlite3_exec(db, sql, print_row, NULL, NULL);
  if (result != SQLITE_OK) fprintf(stderr, "sqlite: %s\n", sqlite3_errmsg(db));
  sqlite3_close(db);
  sqlite3_shutdown();
  return result;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s LIMIT|malloc SQL\n", argv[0]);
    return EXIT_FAILURE;
  }
  if (strcmp(argv[1], "malloc") == 0) return run(argv[2]);

  pool_options_t options = {
      .struct_size = sizeof options,
      .name = "sqlite",
      .limit = strtoull(argv[1], NULL, 10),
  };
  if (POOL_CHECK(pool_create(NULL, &options, &pool)) != POOL_SUCCESS) return EXIT_FAILURE;

  int result = give_sqlite_the_pool();
  if (result == SQLITE_OK) result = run(argv[2]);
  /* SQLite knows only that memory ran out; the pool knows why. */
  if (result == SQLITE_NOMEM) fprintf(stderr, "because: %s\n", exception_get_what());

  pool_stats_t stats = {.struct_size = sizeof stats};
  if (POOL_CHECK(pool_get_stats(pool, &stats)) == POOL_SUCCESS)
    fprintf(stderr, "pool: %zu live blocks, peak %zu bytes\n", stats.live_blocks,
            stats.peak_reserved_bytes);
  return POOL_CHECK(pool_destroy(pool)) == POOL_SUCCESS ? result : EXIT_FAILURE;
}
