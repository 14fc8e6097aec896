// A fork finds other threads in malloc, and in the C library's locks round it.
#include <stdatomic.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "preload.h"

static atomic_bool is_over;

static void *allocate(void *unused) {
  for (unsigned seed = 0; !is_over; seed++) {
    churn(seed);
    if (seed % 16 == 0) malloc_trim(0);
  }
  return unused;
}

static void churn_once(void *seed) { churn((uintptr_t)seed); }

static void *start_threads(void *unused) {
  while (!is_over) on_new_thread(churn_once, NULL);
  return unused;
}

static ssize_t allocate_and_discard(void *seed, const char *bytes, size_t size) {
  (void)bytes;
  churn((uintptr_t)seed);
  return size;
}

// Flushing every stream holds the lock on their list, which fork takes too.
static void *flush_streams(void *unused) {
  FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = allocate_and_discard});
  while (!is_over) {
    fputc('x', stream);
    fflush(NULL);
    sched_yield();
  }
  return unused;
}

static void open_a_stream(void *unused) { CHECK_EQ(fclose(BLOCK(fmemopen(unused, 8, "w"))), 0); }

static void live_as_a_child(void *inherited) {
  CHECK(is_painted(inherited, 5000, 1));
  free(memset(inherited, 0, 5000));
  churn(getpid());
  on_new_thread(churn_once, NULL);
  on_new_thread(open_a_stream, NULL);
}

static void fork_beside(void *(*work)(void *)) {
  char *block = BLOCK(malloc(5000));
  paint(block, 5000, 1);
  pthread_t threads[2];
  for (size_t i = 0; i < COUNT(threads); i++) {
    CHECK_EQ(pthread_create(&threads[i], NULL, work, NULL), 0);
  }
  for (int round = 0; round < 60; round++) in_child(live_as_a_child, block);
  is_over = true;
  for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
  CHECK(is_painted(block, 5000, 1));
}

TEST(while_threads_allocate) { fork_beside(allocate); }
TEST(while_threads_start_and_end) { fork_beside(start_threads); }
TEST(while_threads_allocate_under_the_lock_on_streams) { fork_beside(flush_streams); }

static volatile sig_atomic_t forks;

static void set_timer(void) {
  setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 500}, NULL);
}

static void fork_and_wait(int signal) {
  int before = errno, status;
  pid_t child = fork();
  if (child == 0) _exit(signal);
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(WEXITSTATUS(status), signal);
  if (++forks < 40) set_timer();
  errno = before;
}

// As a crash handler does. glibc allows it in a program with one thread.
static void interrupt_malloc_with_forks(void) {
  signal(SIGPROF, fork_and_wait);
  set_timer();
  while (forks < 40) {
    churn(forks);
    CHECK_GT(live_bytes(), 0);
  }
}

TEST(from_a_signal_handler_that_interrupts_malloc) { interrupt_malloc_with_forks(); }

TEST(so_it_may_after_much_has_been_freed) {
  void *blocks[20];
  for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = BLOCK(malloc(MIB));
  for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
  interrupt_malloc_with_forks();
}

static atomic_bool has_begun;
static atomic_size_t handlers_run;

static void begin(void) { has_begun = true; }
static void count_handler(void) { handlers_run++; }

enum { HANDLERS = 3000 };

static void *add_handlers(void *unused) {
  while (!has_begun) {}
  for (int i = 0; i < HANDLERS; i++) CHECK_EQ(pthread_atfork(NULL, count_handler, NULL), 0);
  is_over = true;
  return unused;
}

static void do_nothing(void *unused) { (void)unused; }

static void fork_while_handlers_are_added(void *unused) {
  pthread_t thread;
  CHECK_EQ(pthread_atfork(begin, NULL, NULL), 0);
  CHECK_EQ(pthread_create(&thread, NULL, add_handlers, NULL), 0);
  while (!is_over) in_child(do_nothing, unused);
  pthread_join(thread, NULL);
  handlers_run = 0;
  in_child(do_nothing, unused);
  CHECK_EQ(handlers_run, HANDLERS);
}

// Each process has a list of its own, which grows only a few times.
TEST(while_a_thread_adds_thousands_of_handlers) {
  for (int round = 0; round < 300; round++) in_child(fork_while_handlers_are_added, NULL);
}
