/* Connections that outlive their threads. Each churns its blocks for a while on one thread, which
 * then exits, and a new thread goes on with them. An operation replaces one block. */
#include "workloads/churn.h"
#include "workloads/team.h"
#include "workloads/workloads.h"

enum { CONNECTIONS = 8, STEPS_PER_THREAD = 50000 };

typedef struct {
  heap_t heap;
  block_t *blocks;
  random_t random;
} connection_t;

static void *serve(void *argument) {
  connection_t *connection = argument;
  heap_t heap = heap_attach(connection->heap);
  block_t *blocks = connection->blocks;
  random_t random = connection->random;
  for (int step = 0; step < STEPS_PER_THREAD; step++) replace_one(SMALL, &heap, blocks, &random);
  connection->random = random;
  heap_detach(heap);
  return NULL;
}

static void keep_connection(team_t *team, heap_t heap, uint32_t number) {
  connection_t connection = {.heap = team->heap, .random = {number + 1}};
  connection.blocks = fill(SMALL, &heap, &connection.random);

  team_press(team, stopwatch_start);
  while (stopwatch_take_batch(team->watch, STEPS_PER_THREAD)) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, serve, &connection) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0);
  }
  team_press(team, stopwatch_stop);

  drain(SMALL, &heap, connection.blocks);
}

void run_server(stopwatch_t *watch) { team_run(watch, CONNECTIONS, keep_connection); }
