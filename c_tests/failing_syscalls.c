// Fails each system call of a whole life cycle in turn, once and then from there on.
#include "support/footprint.h"
#include "support/kinds.h"
#include "support/trix_driver.h"

static struct {
  size_t calls, first, last;
  int error;
  // The names of the calls that have failed in this life cycle.
  const char *failed[256];
  size_t failed_count;
} plan;

// What these calls release is gone whatever they answer, or the test itself would leak.
static void release_anyway(const char *name, const uintptr_t arguments[6]) {
  bool releases = !strcmp(name, "munmap") || !strcmp(name, "close") || strstr(name, "DEALLOC");
  if (releases && kind_has(KIND_TRIX)) trix_driver_answer(name, arguments, &(intptr_t){0});
  if (!strcmp(name, "munmap")) munmap((void *)arguments[0], arguments[1]);
  if (!strcmp(name, "close")) CHECK_EQ(close(arguments[0]), 0);
  if (!strcmp(name, "unlink")) unlink((char *)arguments[0]);
  if (!strcmp(name, "shm_unlink")) shm_unlink((char *)arguments[0]);
}

static bool fail_on_cue(const char *name, const uintptr_t arguments[6], intptr_t *result) {
  plan.calls++;
  if (plan.calls < plan.first || plan.calls > plan.last) {
    return kind_has(KIND_TRIX) && trix_driver_answer(name, arguments, result);
  }
  if (plan.calls == plan.first) {
    note("call %zu, %s, fails %s with errno %d", plan.first, name,
         plan.last == plan.first ? "once" : "with all after it", plan.error);
  }
  CHECK_LT(plan.failed_count, COUNT(plan.failed));
  plan.failed[plan.failed_count++] = name;
  release_anyway(name, arguments);
  *result = -plan.error;
  return true;
}

static const char *failed_call_in(const char *message) {
  for (size_t i = 0; i < plan.failed_count; i++) {
    char wanted[128];
    snprintf(wanted, sizeof wanted, " %s: ", plan.failed[i]);
    if (strstr(message, wanted)) return plan.failed[i];
  }
  return NULL;
}

// `other_code` is for an errno that does not mean a shortage.
static bool judge(const char *call, pool_result_t result, pool_result_t other_code) {
  if (result == POOL_SUCCESS) return true;
  exception_info_t failure = last_failure();
  const char *culprit = failed_call_in(failure.what);
  if (!culprit) FAIL("%s does not name a system call that failed", call);
  char number[32];
  snprintf(number, sizeof number, "(errno %d)", plan.error);
  CHECK_CONTAINS(failure.what, number);
  CHECK_EQ(failure.native_code, plan.error);
  CHECK_EQ(failure.native_kind, POOL_NATIVE_ERRNO);
  CHECK_EQ(failure.code, result);
  bool is_shortage = plan.error == ENOMEM || !strcmp(culprit, "mlock");
  // The library's own bookkeeping has no provider to blame.
  if (strstr(failure.what, "bookkeeping") && result == POOL_ERROR_OUT_OF_MEMORY) return false;
  CHECK_EQ(result, is_shortage ? POOL_ERROR_OUT_OF_MEMORY : other_code);
  return false;
}

static void *judge_block(const char *call, void *block) {
  judge(call, block ? POOL_SUCCESS : exception_get_code(), POOL_ERROR_PROVIDER_SPECIFIC);
  return block;
}

#define TRY(call) judge(#call, (call), POOL_ERROR_PROVIDER_SPECIFIC)
#define TRY_IO(call) judge(#call, (call), POOL_ERROR_IO)
#define TRY_BLOCK(call) judge_block(#call, (call))

static void use_pool(pool_t *pool) {
  void *small = TRY_BLOCK(pool_calloc(pool, 1, 100));
  void *aligned = TRY_BLOCK(pool_aligned_malloc(pool, 300 * KIB, 64 * KIB));
  bool is_touchable = small && !kind_has(KIND_NO_CPU);
  if (is_touchable) paint(small, 100, 1);
  void *moved = small ? TRY_BLOCK(pool_realloc(pool, small, 100 * KIB)) : NULL;
  TRY(pool_free(pool, aligned));
  TRY(pool_trim(pool, 0));
  if (is_touchable) CHECK(is_painted(moved ?: small, 100, 1));
  void *again = TRY_BLOCK(pool_malloc(pool, 100 * KIB));
  CHECK_EQ(stats_of(pool).live_blocks, !!small + !!again);
}

static void life_of_a_provider(void) {
  provider_t *provider = UNTOUCHED;
  if (TRY(kind_create(&provider))) {
    pool_t *pool;
    pool_options_t options = {.struct_size = sizeof options, .chunk_size = 256 * KIB};
    if (TRY(pool_create(provider, &options, &pool))) {
      use_pool(pool);
      TRY(pool_destroy(pool));
    }
    void *direct;
    if (TRY(provider_alloc(provider, PAGE, 0, &direct))) TRY(provider_free(provider, direct, PAGE));
    TRY(kind_destroy(provider));
  } else {
    CHECK_EQ(provider, UNTOUCHED);
  }
  TRY(kind_clean_up());
  kind_check_no_names();
}

static void *exported;

static void life_of_an_export(void) {
  int fd = -7;
  pool_handle_t handle;
  if (!TRY_IO(pool_export_block(exported, &fd, &handle))) {
    CHECK_EQ(fd, -7);
    return;
  }
  void *opened[2] = {NULL, NULL};
  for (size_t i = 0; i < COUNT(opened); i++) {
    TRY_IO(pool_open_block(fd, &handle, sizeof handle, 0, &opened[i], NULL));
    if (!opened[i] || !TRY_IO(pool_begin_cpu_access(opened[i], POOL_ACCESS_READ))) continue;
    CHECK(is_painted(opened[i], 100, 1));
    TRY_IO(pool_end_cpu_access(opened[i], POOL_ACCESS_READ));
  }
  CHECK_EQ(close(fd), 0);
  for (size_t i = 0; i < COUNT(opened); i++) TRY_IO(pool_close_block(opened[i]));
}

// Returns whether the life cycle got as far as the call that was to fail.
static bool run(void (*life)(void), size_t first, size_t last, int error) {
  plan.calls = plan.failed_count = 0;
  plan.first = first, plan.last = last, plan.error = error;
  exception_clear();
  life();
  return plan.calls >= first;
}

static void ask_the_default_provider(void) {
  pool_t *pool;
  if (!TRY(pool_create(NULL, NULL, &pool))) return;
  CHECK(!pool_malloc(pool, 40 * MIB));
  TRY(pool_destroy(pool));
}

// The default provider keeps chunks for its next pool until the kernel refuses it memory.
static void drop_spare_chunks(void) { run(ask_the_default_provider, 1, SIZE_MAX, ENOMEM); }

static void fail_each_call(void (*life)(void)) {
  seam_install(fail_on_cue);
  exception_set_backtrace_capture(false);
  // The library keeps a little memory for good.
  for (int i = 0; i < 2; i++) run(life, SIZE_MAX, 0, 0);
  drop_spare_chunks();
  footprint_t before = take_footprint();
  for (size_t nth = 1; run(life, nth, nth, EIO); nth++) {
    run(life, nth, nth, ENOMEM);
    run(life, nth, SIZE_MAX, ENOMEM);
    drop_spare_chunks();
    note("after failing call %zu", nth);
    CHECK_FOOTPRINT(before);
  }
  CHECK_EQ(exception_get_code(), POOL_SUCCESS);
}

TEST_ON(ALL_KINDS, life_cycle) { fail_each_call(life_of_a_provider); }

TEST_ON(SHAREABLE_KINDS, export_open_and_close) {
  kind_paint(exported = BLOCK(pool_malloc(new_pool(kind_provider()), 100)), 100, 1);
  shm_unlink(kind_posix_name(getpid()));
  // Each life must make the same calls, and none from another thread.
  pool_allow_background_thread(false);
  fail_each_call(life_of_an_export);
}
