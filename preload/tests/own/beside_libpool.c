// libpool.so and the drop-in malloc share a process and nothing else.
#include "preload.h"

TEST(each_has_its_own_blocks) {
  CHECK_TEXT(file_of("pool_malloc"), "libpool.so.1");
  pool_t *pool = new_pool(NULL);
  size_t before = live_bytes();
  char *pooled = BLOCK(pool_malloc(pool, MIB));
  CHECK_LT(live_bytes(), before + MIB);
  CHECK_FAILS(pool_free(NULL, BLOCK(malloc(48))), POOL_ERROR_INVALID_POINTER);
  take_stderr();
  free(HIDDEN(pooled));
  CHECK_CONTAINS(take_stderr(), "is not from this malloc");
  CHECK_OK(pool_free(pool, pooled));
  check_sound(pool);
}

TEST(a_pools_failure_has_its_backtrace_and_outlives_mallocs) {
  pool_t *pool = new_pool(NULL, .name = "frames", .limit = MIB);
  CHECK_NO_BLOCK(pool_malloc(pool, 8 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  take_stderr();
  free(HIDDEN("constant"));
  CHECK_CONTAINS(take_stderr(), "libpool: free(");
  const char *said = exception_get_what_with_backtrace();
  CHECK_CONTAINS(said, "on pool \"frames\"");
  CHECK_CONTAINS(said, " a_pools_failure_has_its_backtrace_and_outlives_mallocs at ");
}

SCENE(use_a_pool) { BLOCK(pool_malloc(new_pool(NULL), 64 * MIB)); }

TEST(mallocs_limit_is_not_a_pools) { CHECK_TEXT(play(use_a_pool, "POOL_MALLOC_LIMIT=4M"), ""); }

SCENE(fail_in_a_full_heap) {
  pool_t *pool = new_pool(NULL, .name = "frames", .limit = MIB);
  if (wanted()) {
    while (malloc(48)) continue;
  }
  CHECK_NO_BLOCK(pool_malloc(pool, 8 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_CONTAINS(exception_get_what_with_backtrace(), "on pool \"frames\"");
  CHECK_CONTAINS(exception_get_what_with_backtrace(), "\n  #0 ");
}

// Rust aborts if malloc fails while it reads debug information.
TEST(a_pools_failure_is_explained_when_malloc_is_short) {
  FOR_EACH(is_full, false, true) {
    CHECK_TEXT(play(fail_in_a_full_heap, "POOL_MALLOC_LIMIT=1M", text("WANTED=%zu", is_full)), "");
  }
}

static void use_both(void *pool) {
  churn(1);
  CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 300 * KIB))));
}

static void *use_both_often(void *pool) {
  for (int round = 0; round < 5000; round++) use_both(pool);
  return NULL;
}

TEST(both_survive_forks) {
  pool_t *pool = new_pool(NULL);
  pthread_t thread;
  CHECK_EQ(pthread_create(&thread, NULL, use_both_often, pool), 0);
  for (int round = 0; round < 30; round++) in_child(use_both, pool);
  pthread_join(thread, NULL);
}
