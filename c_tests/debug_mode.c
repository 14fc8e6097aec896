// Overruns, writes after free, double frees and leaks, and where each block came from.
#include <stdatomic.h>

#include "support/fixtures.h"
#include "support/seam.h"

static pool_t *pool;
static int allocated_on, freed_on;

static pool_t *new_debug_pool(provider_t *provider) {
  return pool = new_pool(provider, .flags = POOL_FLAG_DEBUG);
}

__attribute__((noinline)) static char *make_widget(size_t size) {
  return BLOCK((allocated_on = __LINE__, pool_malloc(pool, size)));
}

__attribute__((noinline)) static void drop_widget(void *block) {
  CHECK_OK((freed_on = __LINE__, pool_free(pool, block)));
}

static void check_history(bool was_freed) {
  const char *what = exception_get_what(), *file = basename(__FILE__);
  const char *stack = strstr(exception_get_what_with_backtrace(), "\n  It was allocated:\n  #0 ");
  CHECK(stack);
  CHECK_CONTAINS(stack, " make_widget at ");
  CHECK_LACKS(what, "\n");
  // The checked build makes no tail calls, so frames of its own come first.
  if (!has_test_hooks()) {
    CHECK_CONTAINS(what, ". It was allocated by make_widget at ");
    CHECK_CONTAINS(what, text("%s:%d%s", file, allocated_on, was_freed ? ", and first" : "."));
    CHECK_CONTAINS(stack, ":\n  #0 make_widget at ");
  }
  if (!was_freed) return;
  CHECK_CONTAINS(what, "first freed by drop_widget at ");
  CHECK_CONTAINS(what, text("%s:%d.", file, freed_on));
  CHECK_CONTAINS(exception_get_what_with_backtrace(), "\n  It was first freed:\n  #0 drop_widget");
}

TEST(an_overrun_by_one_byte_is_found_at_the_free) {
  new_debug_pool(NULL);
  FOR_EACH(size, 1, 13, 16, 48, 4096, 300 * KIB, 40 * MIB) {
    char *block = make_widget(size);
    CHECK_EQ(usable_size(pool, block), size);
    CHECK_EQ(pool_good_size(pool, size), size);
    CHECK_EQ(info_of(block).block_size, size);
    CHECK_EQ(stats_of(pool).live_bytes, size);
    memset(block, 1, size);
    CHECK_OK(pool_verify(pool));
    block[size] = 0;
    CHECK_FAILS(pool_free(pool, block), POOL_ERROR_CORRUPTION);
    CHECK_CONTAINS(exception_get_what(), text("past its end, at offset %zu.", size));
    check_history(false);
    CHECK_EQ(stats_of(pool).live_blocks, 0);
  }
  CHECK_OK(pool_destroy(pool));
}

TEST(an_overrun_is_found_by_verify_and_not_lost_in_a_realloc) {
  char *block = BLOCK(pool_calloc(new_debug_pool(NULL), 1, 100));
  block[131] = 1;
  CHECK_FAILS(pool_verify(pool), POOL_ERROR_CORRUPTION);
  CHECK_OK(pool_verify(pool));
  block[100] = 1;
  CHECK(is_filled(block = BLOCK(pool_realloc(pool, block, 200)), 100, 0));
  CHECK_FAILS(pool_free(pool, block), POOL_ERROR_CORRUPTION);
  CHECK_FAILS(pool_verify(new_pool(NULL)), POOL_ERROR_NOT_SUPPORTED);
}

static pool_result_t churn_until_failure(void) {
  pool_result_t result = POOL_SUCCESS;
  for (int i = 0; i < 400 && !result; i++) {
    // Only another outsized block evicts one.
    result = pool_free(pool, BLOCK(pool_malloc(pool, i < 399 ? 100 * KIB : 9 * MIB)));
  }
  return result;
}

TEST(a_write_after_free_is_found_by_whatever_comes_first) {
  FOR_EACH(size, 48, 20 * MIB) FOR_EACH(way, 0, 1, 2, 3, 4) {
    new_debug_pool(NULL);
    char *block = make_widget(size);
    drop_widget(block);
    block[40] = 0;
    CHECK_EQ(way == 0   ? pool_verify(pool)
             : way == 1 ? pool_trim(pool, 0)
             : way == 2 ? pool_reset(pool)
             : way == 3 ? churn_until_failure()
                        : pool_destroy(pool),
             POOL_ERROR_CORRUPTION);
    CHECK_CONTAINS(exception_get_what(), "written after its free, at offset 40.");
    check_history(true);
    if (way < 4) CHECK_OK(pool_destroy(pool));
  }
}

TEST(a_pointer_from_before_a_realloc_is_stale) {
  FOR_EACH(size, 50, 101) {
    char *old = BLOCK(pool_malloc(new_debug_pool(NULL), 100));
    paint(old, 100, 1);
    CHECK(is_painted(BLOCK(pool_realloc(pool, old, size)), 50, 1));
    old[0] = 0;
    CHECK_FAILS(pool_verify(pool), POOL_ERROR_CORRUPTION);
  }
}

TEST(a_bad_free_shows_where_the_block_was_allocated_and_first_freed) {
  FOR_EACH(is_device, 0, 1) {
    new_debug_pool(is_device ? new_mock()->provider : NULL);
    char *block = make_widget(100);
    CHECK_FAILS(pool_free(pool, block + 8), POOL_ERROR_INVALID_POINTER);
    check_history(false);
    CHECK_FAILS(pool_free(new_pool(NULL), block), POOL_ERROR_INVALID_POINTER);
    check_history(false);
    drop_widget(block);
    // Without debug mode, one of these would be that block.
    for (int i = 0; i < 100; i++) BLOCK(pool_malloc(pool, 100));
    CHECK_FAILS(pool_free(pool, block), POOL_ERROR_DOUBLE_FREE);
    check_history(true);
    CHECK_FAILS(pool_free(NULL, block), POOL_ERROR_DOUBLE_FREE);
    check_history(true);
    CHECK_OK(pool_trim(pool, 0));
    CHECK_NO_BLOCK(pool_realloc(pool, block, 10), POOL_ERROR_DOUBLE_FREE);
    check_history(true);
  }
}

TEST(so_does_one_on_a_stream) {
  mock_t *mock = new_mock(.events = true);
  queue_t *stream = mock_new_queue(mock);
  new_debug_pool(mock->provider);
  for (int i = 0; i < 2; i++) {
    void *block = BLOCK(pool_malloc_async(pool, 100, stream));
    CHECK_OK(pool_free_async(pool, block, stream));
    CHECK_FAILS(pool_free_async(pool, block, stream), POOL_ERROR_DOUBLE_FREE);
    CHECK_CONTAINS(exception_get_what(), "first freed by so_does_one_on_a_stream");
  }
  CHECK_OK(pool_destroy(pool));
}

#define RACES repeats(3000)
static blocks_t contested;
static atomic_size_t arrivals, successes;

static void *free_in_step(void *unused) {
  for (size_t i = 0; i < RACES; i++) {
    for (arrivals++; arrivals < 2 * (i + 1);) sched_yield();
    pool_result_t result = pool_free(pool, contested.at[i]);
    CHECK(result == POOL_SUCCESS || result == POOL_ERROR_DOUBLE_FREE);
    successes += result == POOL_SUCCESS;
  }
  return unused;
}

TEST(of_two_frees_at_once_exactly_one_succeeds) {
  contested = allocate_many(new_debug_pool(NULL), RACES, 64);
  on_two_threads(free_in_step, NULL);
  CHECK_EQ(successes, RACES);
}

TEST(leaks_are_told_at_destroy_and_not_at_reset) {
  mock_t *mock = new_mock();
  BLOCK(pool_malloc(new_debug_pool(mock->provider), 100));
  CHECK_OK(pool_reset(pool));
  BLOCK(pool_malloc(pool, 24));
  char *largest = make_widget(1000);
  CHECK_FAILS(pool_destroy(pool), POOL_ERROR_LEAK);
  CHECK_CONTAINS(exception_get_what(),
                 text("2 blocks, 1 KiB in all, were never freed; the largest is 1000 bytes at %p",
                      largest));
  check_history(false);
  CHECK_EQ(mock->allocations, 0);
}

TEST(what_it_holds_back_never_makes_a_call_fail) {
  pool = new_pool(NULL, .flags = POOL_FLAG_DEBUG, .limit = 8 * MIB);
  FOR_EACH(size, 100, 8 * MIB, MIB, 8 * MIB) {
    CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, size))));
  }
  char *whole = BLOCK(pool_malloc(pool, 8 * MIB));
  CHECK_EQ(pool_realloc(pool, whole, MIB), whole);
  whole[MIB] = 1;
  CHECK_FAILS(pool_verify(pool), POOL_ERROR_CORRUPTION);
  CHECK_EQ(pool_realloc(pool, whole, 8 * MIB), whole);
}

TEST(its_memory_stays_bounded) {
  if (is_emulated()) skip("Filling the quarantine takes too many backtraces for an emulator.");
  new_debug_pool(NULL);
  for (size_t i = 0; i < 100000; i++) {
    CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 1 + i % 2000))));
  }
  CHECK_LE(stats_of(pool).pending_bytes, 16 * MIB);
  CHECK_LE(stats_of(pool).bookkeeping_bytes, 13 * MIB);
}

TEST(the_environment_turns_it_on_and_has_its_findings_printed) {
  setenv("POOL_DEBUG", "1", 1);
  void *library = load_fresh_library();
  take_stderr();
  CHECK_OK(SYMBOL(library, pool_create)(NULL, NULL, &pool));
  char *block = BLOCK(SYMBOL(library, pool_malloc)(pool, 10));
  CHECK(!SYMBOL(library, pool_malloc)(pool, SIZE_MAX));
  CHECK_NE(SYMBOL(library, pool_get_usable_size)(pool, block + 1, &(size_t){0}), POOL_SUCCESS);
  CHECK_TEXT(take_stderr(), "");
  block[10] = 0;
  CHECK_EQ(SYMBOL(library, pool_free)(pool, block), POOL_ERROR_CORRUPTION);
  CHECK_CONTAINS(take_stderr(), "written past its end");
  CHECK_EQ(SYMBOL(library, pool_free)(pool, block), POOL_ERROR_DOUBLE_FREE);
  CHECK_CONTAINS(take_stderr(), "It was first freed:");
}

TEST(the_option_prints_nothing_and_unknown_flags_are_refused) {
  take_stderr();
  BLOCK(pool_malloc(new_debug_pool(NULL), 1));
  CHECK_FAILS(pool_destroy(pool), POOL_ERROR_LEAK);
  CHECK_TEXT(take_stderr(), "");
  CHECK_FAILS(pool_create(NULL, &(pool_options_t){sizeof(pool_options_t), .flags = 2}, &pool),
              POOL_ERROR_INVALID_ARGUMENT);
}
