// A pool takes little more than it needs: for each thread, as it grows, and when it is full.
#include <stdatomic.h>

#include "support/model_files.h"
#include "support/residency.h"

static pool_t *pool;

static void do_nothing(void *unused) { (void)unused; }

static void keep_a_few_blocks(void *used) {
  for (size_t size = 16; size <= 4 * KIB; size += size / 2) {
    touch(BLOCK(pool_malloc(pool, size)), size);
    *(size_t *)used += size;
  }
}

TEST(a_thread_costs_about_what_it_uses) {
  need_exact_residency();
  enum { THREADS = 200 };
  pool = new_pool(NULL);
  size_t before = resident_bytes(), used = 0;
  for (int i = 0; i < THREADS; i++) run_then_sleep(do_nothing, NULL);
  size_t stacks = growth_since(before);
  for (int i = 0; i < THREADS; i++) run_then_sleep(keep_a_few_blocks, &used);
  CHECK_LE(growth_since(before), 2 * stacks + 2 * used + THREADS * 2 * PAGE + 4 * MIB);
}

enum { HERD = 32 };
static pthread_barrier_t start;
static atomic_size_t arrived, refused;

static void be_slow(mock_t *mock, mock_operation_t operation) {
  (void)mock;
  if (operation != MOCK_ALLOC) return;
  EVENTUALLY(arrived == HERD);
  usleep(10000);
}

static void *allocate_with_the_herd(void *size) {
  pthread_barrier_wait(&start);
  arrived++;
  void *block = pool_malloc(pool, (size_t)size);
  if (!block) CHECK_EQ(last_failure().native_code, MOCK_LOST);
  refused += !block;
  return block;
}

static void stampede(mock_t *mock, size_t size) {
  pool = new_pool(mock->provider, .chunk_size = 48 * MIB);
  arrived = refused = 0;
  pthread_t threads[HERD];
  void *blocks[HERD];
  size_t count = 0;
  pthread_barrier_init(&start, NULL, HERD);
  for (int i = 0; i < HERD; i++) {
    CHECK_EQ(pthread_create(&threads[i], NULL, allocate_with_the_herd, (void *)size), 0);
  }
  for (int i = 0; i < HERD; i++) {
    CHECK_EQ(pthread_join(threads[i], &blocks[count]), 0);
    count += blocks[count] != NULL;
  }
  check_apart(pool, (blocks_t){blocks, count});
}

// On a machine that stalls for a second, a waiter takes over and fetches one more.
#define FEW_CHUNKS 3

TEST(a_herd_shares_the_chunk_that_one_of_it_fetches) {
  FOR_EACH(size, 64, 20 * KIB, MIB) {
    mock_t *mock = new_mock(.before = be_slow);
    stampede(mock, size);
    CHECK_EQ(refused, 0);
    CHECK_LE(mock->calls[MOCK_ALLOC], FEW_CHUNKS);
  }
}

TEST(a_herd_goes_on_when_the_one_that_fetches_fails) {
  FOR_EACH(failures, 1, 3, ALWAYS) {
    mock_t *mock = new_mock(.before = be_slow);
    mock_fail(mock, MOCK_ALLOC, POOL_ERROR_PROVIDER_SPECIFIC, failures);
    stampede(mock, MIB);
    // A thread may get past a failure by asking for less.
    CHECK_LE(refused, failures);
    if (failures == ALWAYS) CHECK_EQ(refused, HERD);
    CHECK_LE(mock->allocations, FEW_CHUNKS);
    mock_heal(mock);
    check_sound(pool);
  }
}

static void check_header_and_block_fit(provider_t *provider, size_t header, size_t size) {
  pool_t *pool = new_pool(provider);
  void *blocks[] = {BLOCK(pool_malloc(pool, header)), BLOCK(pool_aligned_malloc(pool, size, 64))};
  check_apart(pool, (blocks_t){blocks, 2});
  CHECK_OK(pool_destroy(pool));
  CHECK_OK(provider_destroy(provider));
}

TEST(a_header_and_one_block_fit_in_a_segment_that_is_just_large_enough) {
  work_in_new_folder(NULL);
  FOR_EACH(size, 5000, 100000, MIB, 7777777, 63 * MIB, 64 * MIB, 100000001, 700 * MIB) {
    FOR_EACH(header, 8, 200, 3000) {
      size_t both = header + size;
      note("%zu and %zu in a buffer", header, size);
      provider_t *provider = new_fixed(map_memory(both + 2 * KIB, PROT_NONE) + 16, both + KIB);
      check_header_and_block_fit(provider, header, size);
      provider_file_options_t options = {.struct_size = sizeof options, .size = both + 2 * PAGE};
      // A file takes room on its disk.
      if (size > 100 * MIB || (size > 8 * MIB && header != 200)) continue;
      note("%zu and %zu in shared memory", header, size);
      CHECK_OK(provider_create_shared_memory(NULL, &options, &provider));
      check_header_and_block_fit(provider, header, size);
      note("%zu and %zu in a file", header, size);
      CHECK_OK(provider_create_file("segment", &options, &provider));
      check_header_and_block_fit(provider, header, size);
      CHECK_EQ(unlink("segment"), 0);
    }
  }
}

typedef struct {
  void **blocks;
  size_t oldest, count;
} cache_t;

static bool evict_oldest(void *user, pool_t *pool, size_t size, pool_result_t reason) {
  (void)size, (void)reason;
  cache_t *cache = user;
  CHECK_LT(cache->oldest, cache->count);
  CHECK_OK(pool_free(pool, cache->blocks[cache->oldest++]));
  return true;
}

// Most shortages look at only part of the pool, and must find what was evicted all the same.
TEST(a_full_cache_evicts_about_one_block_for_each_new_one) {
  enum { INSERTS = 2000 };
  FOR_EACH(size, 200, 5000, 300 * KIB) {
    cache_t cache = {calloc(32 * MIB / size + INSERTS + 1, sizeof(void *)), 0, 0};
    pool = new_pool(NULL, .limit = 32 * MIB, .on_pressure = evict_oldest, .user = &cache);
    for (; cache.oldest == 0; cache.count++) {
      cache.blocks[cache.count] = BLOCK(pool_malloc(pool, size));
    }
    size_t full = cache.count - cache.oldest;
    for (int i = 0; i < INSERTS; i++) {
      cache.blocks[cache.count] = BLOCK(pool_malloc(pool, size));
      cache.count++;
      CHECK_GE(cache.count - cache.oldest, full - full / 50);
    }
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(memory_that_is_freed_in_one_size_serves_the_next) {
  need_exact_residency();
  pool_allow_background_thread(false);
  enum { PHASE = 64 * MIB };
  FOR_EACH(has_survivors, false, true) {
    pool = new_pool(NULL);
    void **blocks = calloc(PHASE / 256, sizeof *blocks);
    touch(blocks, PHASE / 256 * sizeof *blocks);
    size_t before = restart_peak(), pinned = 0;
    FOR_EACH(size, 256, 40 * KIB, 2000, MIB, 9000, 600, 16 * MIB) {
      if (has_survivors && size == 9000) break;
      note("%zu bytes, %s survivors", size, has_survivors ? "with" : "without");
      for (size_t i = 0; i < PHASE / size; i++) {
        touch(blocks[i] = BLOCK(pool_malloc(pool, size)), size);
      }
      CHECK_LE(peak_bytes(), before + pinned + PHASE / 4 * 5 + 24 * MIB);
      for (size_t i = 0; i < PHASE / size; i++) {
        if (has_survivors && i % (MIB / size + 20) == 19) pinned += size + PAGE;
        else CHECK_OK(pool_free(pool, blocks[i]));
      }
    }
    CHECK_OK(pool_destroy(pool));
  }
}

static void *allocate(size_t size) { return pool_malloc(pool, size); }
static void release(void *block) { CHECK_OK(pool_free(pool, block)); }

TEST(fork_works_once_more_untouched_memory_than_there_is_has_been_freed) {
  pool = new_pool(NULL);
  FOR_EACH(size, GIB, 200 * MIB, 24 * MIB) check_fork_after_overcommit(allocate, release, size);
}
