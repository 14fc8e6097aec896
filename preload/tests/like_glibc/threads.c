// Calls from threads that are starting, ending, cancelled or short of stack.
#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>

#include "preload.h"

static _Atomic(size_t *) shelves[64];

static void *swap_blocks(void *start) {
  unsigned seed = (uintptr_t)start;
  for (int round = 0; round < 20000; round++) {
    size_t words = 2 + rand_r(&seed) % (round % 50 ? 40 : 20000);
    size_t *block = BLOCK(malloc(words * sizeof *block));
    block[0] = block[words - 1] = words;
    block = atomic_exchange(&shelves[rand_r(&seed) % COUNT(shelves)], block);
    if (block) CHECK_EQ(block[block[0] - 1], block[0]);
    free(block);
  }
  return NULL;
}

TEST(blocks_pass_between_threads) {
  pthread_t threads[4];
  for (size_t i = 0; i < COUNT(threads); i++) {
    CHECK_EQ(pthread_create(&threads[i], NULL, swap_blocks, (void *)i), 0);
  }
  for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
}

static void churn_once(void *seed) { churn((uintptr_t)seed); }

TEST(hundreds_of_threads_live_at_once) {
  sleeper_t *sleepers[200];
  for (size_t i = 0; i < COUNT(sleepers); i++) sleepers[i] = run_then_sleep(churn_once, (void *)i);
  for (size_t i = 0; i < COUNT(sleepers); i++) finish(sleepers[i]);
}

static pthread_key_t key;
static size_t rounds_run;

// Allocates only from the given round on, so that any round can have the thread's first call.
static void destroy(void *rounds_to_wait) {
  size_t left = (size_t)rounds_to_wait;
  if (left == 1) churn(rounds_run);
  rounds_run++;
  pthread_setspecific(key, (void *)(left > 1 ? left - 1 : 1));
}

static void *set_key(void *value) {
  CHECK_EQ(pthread_setspecific(key, value), 0);
  return NULL;
}

TEST(thread_destructors_allocate_in_every_round) {
  CHECK_EQ(pthread_key_create(&key, destroy), 0);
  size_t before = resident_bytes();
  for (size_t i = 0; i < 1000; i++) {
    run_on_stack_of(256 * KIB, set_key, (void *)(1 + i % PTHREAD_DESTRUCTOR_ITERATIONS));
  }
  CHECK_EQ(rounds_run, 1000 * PTHREAD_DESTRUCTOR_ITERATIONS);
  CHECK_LT(resident_bytes(), before + 64 * MIB);
}

static void *use_every_path(void *is_done) {
  churn(1);
  for (size_t size = 8; size <= 64 * MIB; size *= 2) {
    free(BLOCK(realloc(BLOCK(calloc(1, size)), 2 * size)));
  }
  free(BLOCK(calloc(40, MIB)));
  CHECK_REFUSED(malloc(hidden((size_t)1 << 46)), ENOMEM);
  malloc_trim(0);
  *(bool *)is_done = true;
  return NULL;
}

TEST(a_small_stack_is_enough) {
  bool is_done = false;
  run_on_stack_of(SMALL_STACK, use_every_path, &is_done);
  CHECK(is_done);
}

static void *cancel_then_allocate(void *is_done) {
  pthread_cancel(pthread_self());
  return use_every_path(is_done);
}

TEST(no_call_is_a_cancellation_point) {
  bool is_done = false;
  run_on_stack_of(MIB, cancel_then_allocate, &is_done);
  CHECK(is_done);
}

// The loader allocates a library's thread-local storage at each thread's first use.
static void *use_plugin(void *plugin) {
  size_t (*count)(void) = find_symbol(plugin, "count_in_thread");
  CHECK_EQ(count(), 1);
  CHECK_EQ(count(), 2);
  return NULL;
}

static void *load_and_unload(void *unused) {
  for (int round = 0; round < 30; round++) {
    void *plugin = BLOCK(dlopen("plugin.so", RTLD_NOW));
    run_on_stack_of(MIB, use_plugin, plugin);
    CHECK_EQ(dlclose(plugin), 0);
  }
  return unused;
}

TEST(threads_load_libraries_with_their_own_storage) {
  pthread_t other;
  CHECK_EQ(pthread_create(&other, NULL, load_and_unload, NULL), 0);
  load_and_unload(NULL);
  pthread_join(other, NULL);
}
