// A bad pointer changes nothing, and POOL_MALLOC_BAD_FREE says what else happens.
#include <fcntl.h>

#include "preload.h"

static void free_twice(size_t size) {
  char *block = BLOCK(malloc(size)), *again = HIDDEN(block);
  free(block);
  errno = EDOM;
  free(again);
  CHECK_EQ(errno, EDOM);
}

static size_t count_of(const char *part, const char *whole) {
  size_t count = 0;
  for (; (whole = strstr(whole, part)); whole++) count++;
  return count;
}

TEST(a_double_free_is_reported_with_its_line) {
  take_stderr();
  FOR_EACH(size, 48, 3000, 100 * KIB, MIB) {
    free_twice(size);
    const char *said = take_stderr();
    CHECK_CONTAINS(said, "libpool: free(0x");
    CHECK_CONTAINS(said, "is already free.\n  #0 free_twice at ");
    CHECK_CONTAINS(said, "bad_free.c:10\n");
    CHECK_NE(BLOCK(malloc(size)), BLOCK(malloc(size)));
  }
}

TEST(a_pointer_that_starts_no_block_is_refused) {
  static char global[64];
  char local[64], *small = BLOCK(malloc(48)), *large = BLOCK(malloc(MIB));
  char *bad[] = {global, local, small + 16, large + PAGE, map_memory(PAGE, PROT_NONE),
                 (char *)1, (char *)-16};
  take_stderr();
  for (size_t i = 0; i < COUNT(bad); i++) {
    size_t before = live_bytes();
    free(HIDDEN(bad[i]));
    CHECK_EQ(realloc(HIDDEN(bad[i]), 100), NULL);
    CHECK_EQ(malloc_usable_size(bad[i]), 0);
    CHECK_EQ(live_bytes(), before);
    const char *said = take_stderr();
    CHECK_CONTAINS(said, text("libpool: free(%p): ", bad[i]));
    CHECK_CONTAINS(said, text("libpool: realloc(%p, 100): ", bad[i]));
    CHECK_CONTAINS(said, text("libpool: malloc_usable_size(%p): ", bad[i]));
    CHECK_CONTAINS(said, i == 2 || i == 3 ? "bytes into the block" : "is not from this malloc");
  }
}

TEST(a_freed_block_has_no_size_and_cannot_grow) {
  take_stderr();
  char *block = BLOCK(malloc(700)), *stale = HIDDEN(block);
  free(block);
  CHECK_EQ(malloc_usable_size(stale), 0);
  CHECK_EQ(realloc(stale, 5000), NULL);
  CHECK_EQ(count_of("libpool: ", take_stderr()), 2);
}

static void *free_twice_on_thread(void *unused) {
  free_twice(48);
  return unused;
}

// Reading debug information takes far more.
TEST(a_small_stack_is_enough_for_a_report) {
  take_stderr();
  run_on_stack_of(SMALL_STACK, free_twice_on_thread, NULL);
  CHECK_CONTAINS(take_stderr(), " free_twice_on_thread at ");
}

static void *cancel_then_free_twice(void *is_done) {
  pthread_cancel(pthread_self());
  free_twice(48);
  malloc_stats();
  *(bool *)is_done = true;
  return NULL;
}

TEST(a_report_is_no_cancellation_point) {
  take_stderr();
  bool is_done = false;
  run_on_stack_of(MIB, cancel_then_free_twice, &is_done);
  CHECK(is_done);
  CHECK_EQ(count_of("libpool: ", take_stderr()), 2);
}

static void free_a_global(void *unused) {
  (void)unused;
  free(HIDDEN("constant"));
}

static void *free_many_globals(void *unused) {
  for (int round = 0; round < 200; round++) free_a_global(NULL);
  return unused;
}

TEST(threads_and_forks_report_at_once) {
  take_stderr();
  // A file's offset is not shared safely between processes without this.
  CHECK_EQ(fcntl(STDERR_FILENO, F_SETFL, O_APPEND), 0);
  free_a_global(NULL);
  pthread_t threads[2];
  for (size_t i = 0; i < COUNT(threads); i++) {
    CHECK_EQ(pthread_create(&threads[i], NULL, free_many_globals, NULL), 0);
  }
  for (int round = 0; round < 3; round++) in_child(free_a_global, NULL);
  for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
  CHECK_EQ(count_of("libpool: free(", take_stderr()), 1 + 2 * 200 + 3);
}

SCENE(double_free) { free_twice(48); }

TEST(the_setting_chooses) {
  CHECK_CONTAINS(play(double_free, "POOL_MALLOC_BAD_FREE=report"), "is already free");
  CHECK_TEXT(play(double_free, "POOL_MALLOC_BAD_FREE=ignore"), "");
  CHECK_TEXT(play(double_free, "POOL_MALLOC_BAD_FREE= Ignore\r"), "");
  CHECK_CONTAINS(play_until(SIGABRT, double_free, "POOL_MALLOC_BAD_FREE=ABORT"), " free_twice at ");
  CHECK_CONTAINS(play(double_free, "POOL_MALLOC_BAD_FREE=abrot"), "is already free");
}

TEST(the_backtrace_can_be_left_out) {
  const char *said = play(double_free, "POOL_BACKTRACE=0");
  CHECK_CONTAINS(said, "is already free");
  CHECK_EQ(count_of("\n", said), 1);
}

SCENE(double_free_in_a_full_heap) {
  char *block = BLOCK(malloc(48)), *again = HIDDEN(block);
  while (malloc(48)) continue;
  free(block);
  free(again);
}

TEST(a_report_needs_nothing_of_the_programs_heap) {
  CHECK_CONTAINS(play(double_free_in_a_full_heap, "POOL_MALLOC_LIMIT=4M"),
                 " double_free_in_a_full_heap_body at ");
}

SCENE(double_free_with_no_stderr) {
  close(STDERR_FILENO);
  free_twice(48);
}

TEST(a_report_that_cannot_be_written_is_dropped) {
  CHECK_TEXT(play(double_free_with_no_stderr), "");
}
