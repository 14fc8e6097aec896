// Host memory goes back though nobody calls, and the thread that sees to it behaves.
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "support/composed.h"
#include "support/residency.h"
#include "support/seam.h"

#define BURST (64 * MIB)
// What may stay: too little to start the thread for, in each of two periods.
#define LEFT (16 * MIB)

// Returns what was resident before it.
static size_t burst(pool_t *pool, size_t size) {
  size_t before = resident_bytes();
  free_all(pool, allocate_touched(pool, BURST, size, NULL));
  return before;
}

static void wait_for_return(size_t before) { EVENTUALLY_LE(growth_since(before), LEFT); }

static void free_in_some_order(size_t index) {
  size_t size = (size_t[]){600, 5000, 100 * KIB, 3 * MIB}[index / 3], before;
  pool_t *pool = new_pool(NULL);
  blocks_t blocks = allocate_touched(pool, BURST, size, &before);
  if (index % 3 == 2) shuffle(blocks);
  for (size_t i = 0; i < blocks.count; i++) {
    CHECK_OK(pool_free(pool, blocks.at[index % 3 == 1 ? blocks.count - 1 - i : i]));
  }
  wait_for_return(before);
  check_sound(pool);
}

TEST(blocks_go_back_whether_freed_in_order_in_reverse_or_at_random) {
  side_by_side(free_in_some_order, 12);
}

static void with_survivors_of(size_t size, size_t one_in) {
  pool_t *pool = new_pool(NULL);
  size_t before;
  blocks_t blocks = allocate_touched(pool, BURST, size, &before);
  for (size_t i = 0; i < blocks.count; i += one_in) paint(blocks.at[i], size, i);
  for (size_t i = 0; i < blocks.count; i++) {
    if (i % one_in) CHECK_OK(pool_free(pool, blocks.at[i]));
  }
  EVENTUALLY_LE(growth_since(before), LEFT + blocks.count / one_in * (size + PAGE));
  for (size_t i = 0; i < blocks.count; i += one_in) CHECK(is_painted(blocks.at[i], size, i));
}

static void with_small_survivors(void) { with_survivors_of(256, 200); }
static void with_medium_survivors(void) { with_survivors_of(16 * KIB, 20); }
static void with_large_survivors(void) { with_survivors_of(512 * KIB, 10); }

static void with_a_few_calls(void) {
  pool_t *pool = new_pool(NULL);
  size_t before = burst(pool, 1000);
  EVENTUALLY((pool_free(pool, BLOCK(pool_malloc(pool, 1000))), growth_since(before) <= LEFT));
}

static void in_a_batch(void) {
  pool_t *pool = new_pool(NULL);
  size_t before;
  blocks_t blocks = allocate_touched(pool, BURST, 500, &before);
  CHECK_OK(pool_free_batch(pool, blocks.at, blocks.count));
  wait_for_return(before);
}

static void use_many_sizes(void *pool) {
  FOR_EACH(size, 300, 4000, 30000, 200000) free_all(pool, allocate_touched(pool, MIB, size, NULL));
}

static void *use_together_then_sleep(void *pool) {
  static atomic_int started, ready;
  blocks_t blocks = allocate_touched(pool, BURST / 16, 3000 + 1000 * started++, NULL);
  ready++;
  EVENTUALLY(ready == 16);
  use_many_sizes(pool);
  free_all(pool, blocks);
  sem_post(info_of(BLOCK(pool_malloc(pool, 1))).pool_user);
  for (;;) pause();
  return NULL;
}

static void by_threads_that_then_sleep(void) {
  // Without membarrier, each may keep its slabs.
  if (is_emulated()) return;
  static sem_t has_freed;
  sem_init(&has_freed, 0, 0);
  pool_t *pool = new_pool(NULL, .user = &has_freed);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  // Too short for a huge page.
  pthread_attr_setstacksize(&attributes, 512 * KIB);
  size_t before = resident_bytes();
  pthread_t thread;
  for (int i = 0; i < 16; i++) {
    CHECK_EQ(pthread_create(&thread, &attributes, use_together_then_sleep, pool), 0);
  }
  for (int i = 0; i < 16; i++) sem_wait(&has_freed);
  EVENTUALLY_LE(growth_since(before), LEFT + 8 * MIB);
}

static void free_elsewhere(void *blocks) { free_all(NULL, *(blocks_t *)blocks); }

static void by_another_thread(void) {
  size_t before;
  blocks_t blocks = allocate_touched(new_pool(NULL), BURST, 700, &before);
  run_then_sleep(free_elsewhere, &blocks);
  wait_for_return(before);
}

static void after_a_reset(void) {
  pool_t *pool = new_pool(NULL);
  size_t before;
  allocate_touched(pool, BURST / 2, 400, &before);
  allocate_touched(pool, BURST / 2, MIB, NULL);
  CHECK_OK(pool_reset(pool));
  wait_for_return(before);
}

static size_t bytes_in(int file) {
  struct stat status;
  CHECK_EQ(fstat(file, &status), 0);
  return status.st_blocks * 512;
}

static void on_shared_memory(void) {
  provider_t *provider;
  provider_file_options_t options = {.struct_size = sizeof options, .size = 2 * BURST};
  CHECK_OK(provider_create_shared_memory(NULL, &options, &provider));
  pool_t *pool = new_pool(provider);
  int file;
  uint64_t offset;
  CHECK_OK(pool_get_descriptor(BLOCK(pool_malloc(pool, 100)), &file, &offset));
  blocks_t blocks = allocate_touched(pool, BURST, 2000, NULL);
  CHECK_GE(bytes_in(file), BURST / 2);
  free_all(pool, blocks);
  EVENTUALLY_LE(bytes_in(file), LEFT);
}

static void in_a_nested_pool(void) {
  wait_for_return(burst(new_pool(new_lender(new_pool(NULL))), 900));
}

static void over_many_pools(void) {
  size_t before = resident_bytes();
  blocks_t blocks[32];
  for (size_t i = 0; i < COUNT(blocks); i++) {
    blocks[i] = allocate_touched(new_pool(NULL), 3 * MIB, i % 2 ? 1000 : 300 * KIB, NULL);
  }
  for (size_t i = 0; i < COUNT(blocks); i++) free_all(NULL, blocks[i]);
  EVENTUALLY_LE(growth_since(before), LEFT + 8 * MIB);
}

#define SITUATION(name) {#name, name}
static const struct {
  const char *name;
  void (*body)(void);
} situations[] = {
    SITUATION(with_small_survivors), SITUATION(with_medium_survivors),
    SITUATION(with_large_survivors), SITUATION(with_a_few_calls),
    SITUATION(in_a_batch),           SITUATION(by_threads_that_then_sleep),
    SITUATION(by_another_thread),    SITUATION(after_a_reset),
    SITUATION(on_shared_memory),     SITUATION(in_a_nested_pool),
    SITUATION(over_many_pools),
};

static void run_situation(size_t index) {
  note("%s", situations[index].name);
  situations[index].body();
}

TEST(memory_goes_back_in_every_situation) { side_by_side(run_situation, COUNT(situations)); }

// Returns the pool that it works for.
static pool_t *start_the_thread(void) {
  need_real_kernel("a list of only the program's threads");
  pool_t *pool = new_pool(NULL);
  EVENTUALLY((free_all(pool, allocate_many(pool, 32, MIB)), background_thread()));
  return pool;
}

static bool can_unshare(void) {
  pid_t child = fork();
  if (child == 0) _exit(unshare(CLONE_NEWUSER) != 0);
  int status;
  return waitpid(child, &status, 0) == child && status == 0;
}

static void come_and_go(size_t index) {
  pool_t *pool = new_pool(NULL);
  size_t before = burst(pool, index ? 600 : MIB);
  wait_for_return(before);
  EVENTUALLY_LE(running_threads(), 1);
  if (index == 2) {
    // The kernel takes a moment more to let go of a thread that has left the list.
    EVENTUALLY(unshare(CLONE_NEWUSER) == 0);
    return;
  }
  burst(pool, 600);
  wait_for_return(before);
}

TEST(it_ends_and_comes_again_for_a_second_burst_and_at_rest_the_process_can_unshare) {
  need_real_kernel("a list of only the program's threads");
  bool has_namespaces = can_unshare();
  side_by_side(come_and_go, has_namespaces ? 3 : 2);
  if (!has_namespaces) skip("All passed but unshare, since there are no user namespaces.");
}

TEST(a_program_with_little_to_give_back_never_has_it) {
  size_t threads = running_threads();
  pool_t *pool = new_pool(NULL);
  FOR_EACH(size, 100, 5000, MIB) {
    allocate_many(pool, 32 * MIB / size, size);
    free_all(pool, allocate_touched(pool, MIB, size, NULL));
    CHECK_EQ(running_threads(), threads);
  }
  // Much is freed in all, but it is the same memory each time.
  FOR_EACH(size, 100, 5000, 100 * KIB, MIB) {
    for (size_t i = 0; i < repeats(100); i++) free_all(pool, allocate_many(pool, MIB / size, size));
    CHECK_EQ(running_threads(), threads);
  }
}

TEST(it_blocks_every_signal_and_leaves_its_starter_as_it_was) {
  uint64_t own = number_in("/proc/thread-self/status", "SigBlk:", 16);
  start_the_thread();
  char *status = text("/proc/self/task/%d/status", background_thread());
  uint64_t blocked = number_in(status, "SigBlk:", 16);
  for (int signal = 1; signal <= SIGRTMAX; signal++) {
    note("signal %d", signal);
    bool is_the_c_librarys = signal > SIGSYS && signal < SIGRTMIN;
    if (signal != SIGKILL && signal != SIGSTOP && !is_the_c_librarys) {
      CHECK(blocked >> (signal - 1) & 1);
    }
  }
  CHECK_EQ(number_in("/proc/thread-self/status", "SigBlk:", 16), own);
}

// Holds the thread up in each call that gives memory back, so that a test can act during a visit.
static atomic_size_t visits;
static bool dawdle(const char *name, const uintptr_t arguments[6], intptr_t *result) {
  (void)arguments, (void)result;
  if (gettid() != getpid() && (strstr(name, "madvise") || strstr(name, "munmap"))) {
    visits++;
    usleep(visits < 3 ? 150000 : 0);
  }
  return false;
}

static void trim_in_child(void *pool) {
  seam_install(NULL);
  CHECK_EQ(running_threads(), 1);
  check_sound(pool);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(stats_of(pool).reserved_bytes, 0);
}

static void burst_in_child(void *pool) { wait_for_return(burst(pool, MIB)); }

enum { FORK, DESTROY, RESET, TRIM, EXIT, INTERRUPTIONS };

static void interrupt_a_visit(size_t how) {
  seam_install(dawdle);
  pool_t *pool = new_pool(NULL);
  size_t before = burst(pool, 2000);
  for (int polls = 0; !visits; usleep(1000)) CHECK_LT(polls++, 60000);
  if (how == EXIT) return;
  if (how == FORK) in_child(trim_in_child, pool);
  if (how == RESET) CHECK_OK(pool_reset(pool));
  if (how == TRIM) CHECK_OK(pool_trim(pool, 0));
  if (how == DESTROY) CHECK_OK(pool_destroy(pool)), pool = new_pool(NULL);
  char *block = BLOCK(pool_malloc(pool, 4 * MIB));
  memset(block, 9, 4 * MIB);
  check_sound(pool);
  wait_for_return(before);
  CHECK(is_filled(block, 4 * MIB, 9));
}

TEST(fork_destroy_reset_trim_and_exit_may_come_during_a_visit) {
  need_real_kernel("a fork that is safe beside other threads");
  seam_install(NULL);
  side_by_side(interrupt_a_visit, INTERRUPTIONS);
}

static void in_the_child_of_a_fork(void) { in_child(burst_in_child, start_the_thread()); }

static void *burst_in_fresh_library(void) {
  void *library = load_fresh_library(), *blocks[32];
  pool_t *pool;
  CHECK_OK(SYMBOL(library, pool_create)(NULL, NULL, &pool));
  for (size_t i = 0; i < COUNT(blocks); i++) {
    blocks[i] = BLOCK(SYMBOL(library, pool_malloc)(pool, MIB));
  }
  for (size_t i = 0; i < COUNT(blocks); i++) CHECK_OK(SYMBOL(library, pool_free)(pool, blocks[i]));
  return library;
}

static void after_dlclose(void) {
  void *library = burst_in_fresh_library();
  CHECK_EQ(running_threads(), 2);
  CHECK_EQ(dlclose(library), 0);
  EVENTUALLY_LE(running_threads(), 1);
}

static void *burst_of_large_blocks(void *pool) { return burst(pool, MIB), NULL; }

static void from_the_smallest_stack(void) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (pthread_attr_setstacksize(&attributes, 16 * KIB)) {
    pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
  }
  size_t before = resident_bytes();
  pthread_t thread;
  CHECK_EQ(pthread_create(&thread, &attributes, burst_of_large_blocks, new_pool(NULL)), 0);
  CHECK_EQ(pthread_join(thread, NULL), 0);
  wait_for_return(before);
}

static void until_it_is_forbidden(void) {
  pool_t *pool = start_the_thread();
  pool_allow_background_thread(false);
  EVENTUALLY((free_all(pool, allocate_many(pool, 32, MIB)), running_threads() == 1));
  burst(new_pool(NULL), MIB);
  CHECK_EQ(running_threads(), 1);
  pool_allow_background_thread(true);
  wait_for_return(burst(new_pool(NULL), MIB));
}

static void run_life(size_t index) {
  void (*lives[])(void) = {in_the_child_of_a_fork, after_dlclose, from_the_smallest_stack,
                           until_it_is_forbidden};
  lives[index]();
}

TEST(it_is_right_in_a_child_after_dlclose_from_a_small_stack_and_when_forbidden) {
  need_real_kernel("a list of only the program's threads");
  side_by_side(run_life, 4);
}

TEST(the_environment_can_forbid_it) {
  setenv("POOL_BACKGROUND_THREAD", "0", true);
  size_t threads = running_threads();
  burst_in_fresh_library();
  CHECK_EQ(running_threads(), threads);
}

TEST(a_call_can_forbid_it_before_the_first_pool) {
  size_t threads = running_threads();
  pool_allow_background_thread(false);
  burst(new_pool(NULL), MIB);
  CHECK_EQ(running_threads(), threads);
}

static size_t refusals;
static bool refuse_threads(const char *name, const uintptr_t arguments[6], intptr_t *result) {
  (void)arguments;
  if (strcmp(name, "pthread_create")) return false;
  refusals++;
  *result = -EAGAIN;
  return true;
}

TEST(a_failure_to_start_it_fails_no_call_and_is_tried_again) {
  size_t threads = running_threads();
  pool_t *pool = new_pool(NULL);
  heard_t *heard = listen_for_failures();
  seam_install(refuse_threads);
  burst(pool, MIB);
  CHECK_GT(refusals, 0);
  CHECK_EQ(running_threads(), threads);
  CHECK_EQ(heard->count, 0);
  seam_install(NULL);
  EVENTUALLY((free_all(pool, allocate_many(pool, 32, MIB)), running_threads() == threads + 1));
}

static void insist_on_the_main_thread(mock_t *mock, mock_operation_t operation) {
  (void)mock, (void)operation;
  CHECK_EQ(gettid(), getpid());
}

static provider_t *users_provider(void) {
  return new_mock(.host = true, .purge = true, .before = insist_on_the_main_thread)->provider;
}

TEST(it_never_calls_a_users_provider_or_a_faulty_one) {
  need_real_kernel("a list of only the program's threads");
  provider_t *faulty = new_faulty(NULL, .fail_at = SIZE_MAX / 2), *os;
  CHECK_OK(provider_create_os(NULL, &os));
  pool_t *pools[] = {
      new_pool(users_provider()),
      new_pool(NULL, .metadata_provider = users_provider()),
      new_pool(new_chain(users_provider(), os)),
      new_pool(new_lender(new_pool(users_provider()))),
      new_pool(new_lender(new_pool(NULL, .metadata_provider = users_provider()))),
      new_pool(faulty),
  };
  size_t held[COUNT(pools)], calls, later_calls;
  for (size_t i = 0; i < COUNT(pools); i++) {
    FOR_EACH(size, 1000, MIB) free_all(pools[i], allocate_many(pools[i], 32 * MIB / size, size));
    held[i] = stats_of(pools[i]).reserved_bytes;
  }
  CHECK_EQ(running_threads(), 1);
  CHECK_OK(provider_get_faulty_calls(faulty, &calls));
  start_the_thread();
  EVENTUALLY_LE(running_threads(), 1);
  CHECK_OK(provider_get_faulty_calls(faulty, &later_calls));
  CHECK_EQ(later_calls, calls);
  for (size_t i = 0; i < COUNT(pools); i++) CHECK_EQ(stats_of(pools[i]).reserved_bytes, held[i]);
}

static void free_slowly(size_t index) {
  size_t before;
  pool_t *pool = new_pool(NULL);
  blocks_t blocks = allocate_touched(pool, 48 * MIB, index ? 5000 : 200, &before);
  shuffle(blocks);
  for (size_t i = 0; i < blocks.count; i++) {
    CHECK_OK(pool_free(pool, blocks.at[i]));
    if (i % (blocks.count / 400) == 0) usleep(20000);
  }
  EVENTUALLY_LE(growth_since(before), 16 * MIB);
}

TEST(blocks_that_are_freed_slowly_and_at_random_go_back) { side_by_side(free_slowly, 2); }

static void free_in_small_pools(size_t index) {
  size_t before = resident_bytes(), each = index ? 400 * KIB : 1536 * KIB;
  blocks_t blocks[128];
  for (size_t i = 0; i < COUNT(blocks); i++) {
    blocks[i] = allocate_touched(new_pool(NULL), each, index ? 300 * KIB : 1000, NULL);
  }
  for (size_t i = 0; i < COUNT(blocks); i++) free_all(NULL, blocks[i]);
  EVENTUALLY_LE(growth_since(before), 24 * MIB);
}

TEST(memory_goes_back_from_many_small_pools) { side_by_side(free_in_small_pools, 2); }

TEST(a_little_memory_in_many_sizes_never_starts_the_thread) {
  size_t threads = running_threads();
  pool_t *pool = new_pool(NULL);
  for (unsigned round = 0, seed; seed = round, round < 300; round++) {
    void *blocks[24];
    for (size_t i = 0; i < COUNT(blocks); i++) {
      blocks[i] = BLOCK(pool_malloc(pool, 1 + rand_r(&seed) % (16 << i % 15)));
    }
    for (size_t i = 0; i < COUNT(blocks); i++) CHECK_OK(pool_free(pool, blocks[i]));
    CHECK_EQ(running_threads(), threads);
  }
}
