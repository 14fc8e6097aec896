#include "workloads/team.h"

#include "support/require.h"

static void *run_member(void *argument) {
  team_t *team = argument;
  heap_t heap = heap_attach(team->heap);
  team->member(team, heap, team->next_number++);
  heap_detach(heap);
  return NULL;
}

void team_run(stopwatch_t *watch, uint32_t size, member_t *member) {
  team_t team = {
      .watch = watch, .size = size, .member = member, .heap = heap_create(HEAP_LONG_LIVED)};
  REQUIRE(pthread_barrier_init(&team.barrier, NULL, size) == 0);
  pthread_t threads[size];
  for (uint32_t i = 0; i < size; i++)
    REQUIRE(pthread_create(&threads[i], NULL, run_member, &team) == 0);
  for (uint32_t i = 0; i < size; i++) REQUIRE(pthread_join(threads[i], NULL) == 0);
  heap_destroy(team.heap);
}

void team_wait(team_t *team) { pthread_barrier_wait(&team->barrier); }

void team_press(team_t *team, void (*press)(stopwatch_t *)) {
  if (pthread_barrier_wait(&team->barrier) == PTHREAD_BARRIER_SERIAL_THREAD) press(team->watch);
  team_wait(team);
}
