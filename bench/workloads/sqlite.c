/* An operation opens an in-memory database, fills it a statement at a time, queries it, and
 * closes it. */
#include <sqlite3.h>

#include "adapters/heap.h"
#include "support/random.h"
#include "support/require.h"
#include "workloads/workloads.h"

enum { ORDERS = 2000, CUSTOMERS = 100, MAX_NOTE = 400 };

static heap_t heap;

static void *on_malloc(int size) { return heap_alloc(heap, (size_t)size); }
static void *on_realloc(void *block, int size) { return heap_realloc(heap, block, (size_t)size); }
static void on_free(void *block) { heap_free(heap, block); }
static int on_size(void *block) { return (int)heap_usable_size(heap, block); }
static int on_roundup(int size) { return (size + 7) & ~7; }

static int on_init(void *unused) {
  (void)unused;
  return SQLITE_OK;
}

static void give_sqlite_the_heap(void) {
  sqlite3_mem_methods methods = {
      .xMalloc = on_malloc,
      .xFree = on_free,
      .xRealloc = on_realloc,
      .xSize = on_size,
      .xRoundup = on_roundup,
      .xInit = on_init,
  };
  REQUIRE(sqlite3_config(SQLITE_CONFIG_MALLOC, &methods) == SQLITE_OK);
  REQUIRE(sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0) == SQLITE_OK);
  /* Lookaside is SQLite's own pool, and would hide the one being measured. */
  REQUIRE(sqlite3_config(SQLITE_CONFIG_LOOKASIDE, 0, 0) == SQLITE_OK);
  REQUIRE(sqlite3_initialize() == SQLITE_OK);
}

static int add_to_total(void *total, int columns, char **values, char **names) {
  (void)columns, (void)names;
  if (values[0]) *(long *)total += atol(values[0]);
  return 0;
}

/* Runs and frees the statement, and adds up the first column of its rows. */
static long execute(sqlite3 *db, char *sql) {
  long total = 0;
  REQUIRE(sql && sqlite3_exec(db, sql, add_to_total, &total, NULL) == SQLITE_OK);
  sqlite3_free(sql);
  return total;
}

static void use_database(random_t *random) {
  sqlite3 *db;
  REQUIRE(sqlite3_open(":memory:", &db) == SQLITE_OK);
  execute(db, sqlite3_mprintf("CREATE TABLE orders(id INTEGER PRIMARY KEY, customer, note);"
                              "CREATE INDEX by_customer ON orders(customer)"));

  long written[CUSTOMERS] = {0};
  for (int i = 0; i < ORDERS; i++) {
    uint32_t customer = uniform((uint32_t)random_next(random), 0, CUSTOMERS - 1);
    uint32_t length = uniform((uint32_t)random_next(random), 1, MAX_NOTE);
    execute(db,
            sqlite3_mprintf("INSERT INTO orders VALUES(NULL, %u, '%.*c')", customer, length, 'x'));
    written[customer] += length;
  }

  for (int customer = 0; customer < CUSTOMERS; customer++) {
    char *sql = sqlite3_mprintf("SELECT length(group_concat(upper(note), '' ORDER BY note)) "
                                "FROM orders WHERE customer = %d AND note NOT GLOB '*[^x]*'",
                                customer);
    REQUIRE(execute(db, sql) == written[customer]);
  }
  REQUIRE(sqlite3_close(db) == SQLITE_OK);
}

void run_sqlite(stopwatch_t *watch) {
  heap = heap_create(HEAP_LONG_LIVED);
  give_sqlite_the_heap();
  random_t random = {1};

  stopwatch_start(watch);
  while (stopwatch_take_batch(watch, 1)) use_database(&random);
  stopwatch_stop(watch);

  REQUIRE(sqlite3_shutdown() == SQLITE_OK);
  heap_destroy(heap);
}
