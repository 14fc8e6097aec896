// Threads come and go, and swap blocks through shared slots, so that most frees are remote.
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>

#include "harness.h"
#include "heap.h"
#include "support/random.h"
#include "support/system.h"
#include "support/units.h"

enum { THREADS = 16, POOLS = 3, SLOTS = 1 << 15, MIN_CYCLES = 6, BYTES_PER_POOL = 24 * MIB };

// Each phase's sizes. Every byte after the header follows from the seed.
static const uint32_t PHASES[][2] = {{16, 128},          {16, 16 * KIB},  {2 * KIB, 2 * KIB},
                                     {32 * KIB, 2 * MIB}, {500, 700},      {16, 8 * MIB}};
typedef struct {
  uint64_t size, seed;
  uint8_t bytes[];
} block_t;

static pool_t *pools[POOLS];
static _Atomic(block_t *) slots[POOLS][SLOTS];
static atomic_size_t phase, calls, refusals, faults, checked_bytes, forks, passes, shortages, readings;
static atomic_bool is_over;

// Faults come in bursts, since a pool asks again after one.
static bool is_faulty(void) {
  static atomic_uint requests;
  return requests++ % 97 >= 88 && ++faults;
}

static pool_result_t refuse(pool_native_error_t *error) {
  strcpy(error->message, "injected");
  return POOL_ERROR_OUT_OF_MEMORY;
}

static pool_result_t reserve(void *user, size_t size, size_t alignment, void **out,
                             pool_native_error_t *error) {
  (void)user, (void)alignment;
  if (is_faulty()) return refuse(error);
  CHECK_NE(*out = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), MAP_FAILED);
  return POOL_SUCCESS;
}

static pool_result_t release(void *user, void *start, size_t size, pool_native_error_t *error) {
  (void)user, (void)error;
  CHECK_EQ(munmap(start, size), 0);
  return POOL_SUCCESS;
}

static pool_result_t commit(void *user, void *start, size_t size, pool_native_error_t *error) {
  (void)user;
  if (is_faulty()) return refuse(error);
  CHECK_EQ(mprotect(start, size, PROT_READ | PROT_WRITE), 0);
  return POOL_SUCCESS;
}

// Any later touch of what was purged is a crash.
static pool_result_t purge(void *user, void *start, size_t size, pool_native_error_t *error) {
  (void)user, (void)error;
  CHECK_EQ(mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), start);
  return POOL_SUCCESS;
}

static uint8_t pattern(uint64_t seed, size_t at) { return seed + at * 7 + (at >> 8); }

static void paint(block_t *block, size_t size, uint64_t seed) {
  *block = (block_t){size, seed};
  for (size_t i = 0; i < size - sizeof *block; i++) block->bytes[i] = pattern(seed, i);
}

static void check_paint(const block_t *block, size_t size) {
  uint8_t wrong = 0;
  for (size_t i = 0; i < size - sizeof *block; i++) {
    wrong |= block->bytes[i] ^ pattern(block->seed, i);
  }
  CHECK_EQ(wrong, 0);
  checked_bytes += size;
}

static bool is_granted(const void *block) {
  if (block) return true;
  pool_result_t code = exception_get_code();
  CHECK(code == POOL_ERROR_OUT_OF_MEMORY || code == POOL_ERROR_LIMIT_EXCEEDED);
  refusals++;
  return false;
}

static block_t *new_block(pool_t *pool, size_t size, uint64_t draw) {
  size_t alignment = (size_t)16 << (draw >> 8) % 10;
  uint8_t *block = draw % 8 == 0   ? pool_calloc(pool, 1, size)
                   : draw % 8 == 1 ? pool_aligned_malloc(pool, size, alignment)
                                   : pool_malloc(pool, size);
  if (!is_granted(block)) return NULL;
  if (draw % 8 == 0) CHECK(block[0] == 0 && !memcmp(block, block + 1, size - 1));
  CHECK_EQ((uintptr_t)block % (draw % 8 == 1 ? alignment : 16), 0);
  paint((block_t *)block, size, draw);
  return (block_t *)block;
}

static block_t *resized(pool_t *pool, block_t *block, size_t size, uint64_t draw) {
  block_t *moved = pool_realloc(pool, block, size);
  if (!is_granted(moved)) return block;
  check_paint(moved, moved->size < size ? moved->size : size);
  paint(moved, size, draw);
  return moved;
}

static void end_block(pool_t *pool, block_t *block) {
  if (!block) return;
  check_paint(block, block->size);
  CHECK_OK(pool_free(block->seed % 64 ? pool : NULL, block));
}

static void step(random_t *random) {
  uint64_t draw = random_next(random), place = random_next(random);
  const uint32_t *sizes = PHASES[phase % COUNT_OF(PHASES)];
  size_t size = log_uniform(draw >> 32, sizes[0], sizes[1]), index = place % POOLS;
  pool_t *pool = pools[index];
  // Larger blocks get fewer slots, and any slot may be emptied, so the live bytes stay level.
  size_t usable = BYTES_PER_POOL / sizes[1] < SLOTS ? BYTES_PER_POOL / sizes[1] : SLOTS;
  _Atomic(block_t *) *slot = &slots[index][(place >> 8) % usable];
  block_t *block = draw % 16 == 7 ? atomic_exchange(slot, NULL) : NULL;
  block = block ? resized(pool, block, size, draw) : new_block(pool, size, draw);
  end_block(pool, atomic_exchange(slot, block));
  size_t other = (place >> 32) % SLOTS;
  if (other >= usable) end_block(pool, atomic_exchange(&slots[index][other], NULL));
  if (draw % 20011 == 0) CHECK_OK(pool_trim(pool, 0));
  if (draw % 30011 == 0) CHECK_OK(pool_get_stats(pool, &(pool_stats_t){.struct_size = 16}));
}

static void *live_briefly(void *seed) {
  random_t random = {(uintptr_t)seed};
  size_t steps = 0;
  for (size_t span = random_next(&random) % 20000; steps < span && !is_over; steps++) step(&random);
  calls += steps;
  return NULL;
}

static void *start_threads(void *seed) {
  random_t random = {(uintptr_t)seed << 40};
  while (!is_over) {
    pthread_t thread;
    // It needs malloc, which may be failing.
    int error = pthread_create(&thread, NULL, live_briefly, (void *)random_next(&random));
    if (error != EAGAIN) CHECK_EQ(error ? error : pthread_join(thread, NULL), 0);
  }
  return NULL;
}

static void nap(long milliseconds) {
  nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000 * 1000}, NULL);
}

static void live_as_a_child(void *seed) {
  random_t random = {(uintptr_t)seed};
  for (int i = 0; i < 300; i++) step(&random);
  for (size_t i = 0; i < POOLS; i++) CHECK_OK(pool_trim(pools[i], 0));
}

static void *keep_forking(void *unused) {
  for (; !is_over; nap(200)) in_child(live_as_a_child, (void *)(++forks << 20));
  return unused;
}

static bool has_memory(pool_result_t result) {
  if (result != POOL_SUCCESS) CHECK_EQ(result, POOL_ERROR_OUT_OF_MEMORY);
  shortages += result != POOL_SUCCESS;
  return result == POOL_SUCCESS;
}

// Pipelines are what uses malloc. Any file is a model of one stage.
static void *run_pipelines(void *unused) {
  for (random_t random = {1}; !is_over; nap(20)) {
    size_t first = heap_calls() + 1 + random_next(&random) % 60;
    heap_refuse(first, first + random_next(&random) % 3);
    pipeline_t *pipeline;
    const pipeline_stage_t *stage;
    if (!has_memory(pipeline_create("/proc/self/exe", NULL, &pipeline))) continue;
    if (has_memory(pipeline_acquire(pipeline, &stage))) {
      CHECK_OK(pipeline_release(pipeline, stage));
      passes++;
    }
    CHECK_OK(pipeline_destroy(pipeline));
  }
  heap_refuse(0, 0);
  return unused;
}

static void *read_counters(void *unused) {
  pool_counters_t last[POOLS] = {0};
  for (; !is_over; nap(1)) {
    size_t index = readings++ % POOLS;
    pool_counters_t now = {.struct_size = sizeof now};
    CHECK_OK(pool_get_counters(pools[index], &now));
    CHECK_LE(now.live_bytes, now.reserved_bytes);
    CHECK_LE(now.reserved_bytes, now.limit ? now.limit : now.peak_reserved_bytes);
    CHECK_GE(now.peak_reserved_bytes, last[index].peak_reserved_bytes);
    CHECK_GE(now.returned_bytes, last[index].returned_bytes);
    CHECK_GE(now.provider_calls, last[index].provider_calls);
    last[index] = now;
  }
  return unused;
}

// The mean resident memory, in MiB, over some cycles of every phase.
static size_t watch_cycles(size_t cycles, double phase_seconds) {
  double sum = 0, samples = 0;
  for (size_t i = 0; i < cycles * COUNT_OF(PHASES); i++, phase++) {
    for (double end = seconds_now() + phase_seconds; seconds_now() < end; samples++) {
      nap(20);
      sum += resident_bytes();
    }
  }
  return sum / samples / MIB;
}

static void create_pools(void) {
  provider_ops_t ops = {sizeof ops,     .name = "flaky", .flags = PROVIDER_FLAG_HOST_ACCESSIBLE,
                        .alloc = reserve, .free = release, .commit = commit, .purge = purge};
  provider_t *flaky;
  CHECK_OK(provider_create(&ops, NULL, &flaky));
  pool_options_t limited = {.struct_size = sizeof limited, .limit = BYTES_PER_POOL};
  CHECK_OK(pool_create(NULL, NULL, &pools[0]));
  CHECK_OK(pool_create(flaky, NULL, &pools[1]));
  CHECK_OK(pool_create(NULL, &limited, &pools[2]));
  CHECK_OK(pool_start_profile(pools[2], 0));
}

TEST(every_byte_holds_and_memory_levels_off) {
  double seconds = atof(getenv("SOAK_SECONDS"));
  size_t cycles_per_third = seconds > 10 * MIN_CYCLES ? seconds / 30 : MIN_CYCLES / 3, thirds[3];
  create_pools();
  // The last makes malloc fail.
  void *(*const others[])(void *) = {keep_forking, read_counters, run_pipelines};
  pthread_t threads[THREADS + COUNT_OF(others)];
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    void *(*work)(void *) = i < THREADS ? start_threads : others[i - THREADS];
    CHECK_EQ(pthread_create(&threads[i], NULL, work, (void *)i), 0);
  }
  for (size_t i = 0; i < 3; i++) {
    thirds[i] = watch_cycles(cycles_per_third, seconds / 3 / cycles_per_third / COUNT_OF(PHASES));
  }
  is_over = true;
  for (size_t i = 0; i < COUNT_OF(threads); i++) CHECK_EQ(pthread_join(threads[i], NULL), 0);
  for (size_t i = 0; i < POOLS; i++) {
    for (size_t slot = 0; slot < SLOTS; slot++) end_block(pools[i], slots[i][slot]);
    pool_stats_t stats = {.struct_size = sizeof stats};
    CHECK_OK(pool_trim(pools[i], 0));
    CHECK_OK(pool_get_stats(pools[i], &stats));
    CHECK_EQ(stats.live_blocks, 0);
    CHECK_OK(pool_destroy(pools[i]));
  }
  printf("%zu allocations, %zu refused, %zu faults injected, %zu MiB checked\n", (size_t)calls,
         (size_t)refusals, (size_t)faults, checked_bytes / MIB);
  printf("%zu forks, %zu readings, %zu pipelines run and %zu short of malloc\n", (size_t)forks,
         (size_t)readings, (size_t)passes, (size_t)shortages);
  printf("Mean resident MiB in each third: %zu, %zu, %zu\n", thirds[0], thirds[1], thirds[2]);
  CHECK(faults && forks && readings && passes && shortages);
  CHECK_LE(thirds[2] * MIB, 6 * POOLS * BYTES_PER_POOL);
  // A short run is still filling its caches.
  if (seconds >= 120) CHECK_LE(thirds[2], thirds[1] * 11 / 10);
}
