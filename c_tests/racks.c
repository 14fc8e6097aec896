// Large blocks that a thread replaces again and again, and so keeps to itself. Nothing may show it.
#include <pthread.h>

#include "support/residency.h"

enum { ENOUGH = 200, LIVE = 6, SLOTS = 24 };
#define SIZE (512 * KIB)

static pool_t *pool;

static void replace_often(size_t size) {
  for (int i = 0; i < ENOUGH; i++) CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, size))));
}

// Leaves `LIVE` blocks that the thread has cut from one that it kept, with room after them.
static void cut_blocks(void *out) {
  void **blocks = out;
  replace_often((LIVE + 2) * SIZE);
  for (int i = 0; i < LIVE; i++) blocks[i] = BLOCK(pool_malloc(pool, SIZE));
}

static void keep_one(void *size) { replace_often((size_t)size); }

TEST(every_bad_free_is_refused_and_changes_nothing) {
  FOR_EACH(mistake, 0, 1, 2) {
    pool = new_pool(NULL);
    void *blocks[LIVE];
    cut_blocks(blocks);
    CHECK_OK(pool_free(pool, blocks[1]));
    CHECK_OK(pool_free(pool, blocks[2]));
    if (mistake == 0) CHECK_FAILS(pool_free(pool, blocks[2]), POOL_ERROR_DOUBLE_FREE);
    char *bad = (char *)blocks[mistake == 1 ? 3 : 1] + 4 * KIB;
    if (mistake > 0) CHECK_FAILS(pool_free(pool, bad), POOL_ERROR_INVALID_POINTER);
    CHECK_EQ(stats_of(pool).live_bytes, (LIVE - 2) * SIZE);
    FOR_EACH(live, 0, 3, 4, 5) CHECK_OK(pool_free(pool, blocks[live]));
  }
}

static bool count_block(void *user, void *block, size_t size) {
  (void)block;
  *(size_t *)user += size;
  return true;
}

TEST(another_thread_can_ask_about_walk_resize_and_free_its_blocks) {
  FOR_EACH(call, 0, 1, 2, 3, 4, 5) {
    pool = new_pool(NULL);
    void *blocks[LIVE];
    sleeper_t *owner = run_then_sleep(cut_blocks, blocks);
    size_t walked = 0;
    paint(blocks[2], SIZE, 1);
    if (call == 0) CHECK_EQ(usable_size(pool, blocks[2]), SIZE);
    if (call == 1) CHECK(info_of((char *)blocks[2] + 99).block == blocks[2]);
    if (call == 2) CHECK_EQ(counters_of(pool).live_bytes, LIVE * SIZE);
    if (call == 3) CHECK_OK(pool_walk(pool, count_block, &walked));
    if (call == 3) CHECK_EQ(walked, LIVE * SIZE);
    if (call == 4) blocks[2] = BLOCK(pool_realloc(pool, blocks[2], 3 * SIZE));
    CHECK(is_painted(blocks[2], SIZE, 1));
    CHECK_OK(pool_free_batch(pool, blocks, LIVE));
    CHECK_OK(pool_trim(pool, 0));
    CHECK_EQ(stats_of(pool).reserved_bytes, 0);
    finish(owner);
  }
}

TEST(a_trim_a_reset_and_a_shortage_reach_what_a_sleeping_thread_keeps) {
  FOR_EACH(call, 0, 1, 2) {
    mock_t *mock = new_mock(.capacity = 32 * MIB);
    pool = new_pool(mock->provider);
    sleeper_t *owner = run_then_sleep(keep_one, (void *)(20 * MIB));
    if (call == 0) CHECK_OK(pool_trim(pool, 0));
    if (call == 0) CHECK_EQ(mock->backed, 0);
    if (call == 1) CHECK_OK(pool_reset(pool));
    BLOCK(pool_malloc(pool, 20 * MIB));
    CHECK_EQ(stats_of(pool).live_blocks, 1);
    finish(owner);
  }
}

TEST(what_a_thread_keeps_serves_other_sizes_before_the_pool_grows) {
  pool = new_pool(NULL);
  for (int round = 0; round < ENOUGH; round++) free_all(pool, allocate_many(pool, 8, 8 * MIB));
  size_t held = counters_of(pool).reserved_bytes;
  allocate_many(pool, 48 * MIB / 4096, 4096);
  CHECK_LE(counters_of(pool).peak_reserved_bytes, held);
}

TEST(what_a_sleeping_thread_keeps_goes_back_by_itself) {
  need_exact_residency();
  pool = new_pool(NULL);
  size_t before = resident_bytes();
  replace_often(30 * MIB);
  void *block = BLOCK(pool_malloc(pool, 30 * MIB));
  memset(block, 1, 30 * MIB);
  CHECK_OK(pool_free(pool, block));
  EVENTUALLY_LE(growth_since(before), 8 * MIB);
}

TEST(that_goes_for_a_few_large_blocks_beside_one_that_stays) {
  need_exact_residency();
  pool = new_pool(NULL);
  replace_often(MIB);
  BLOCK(pool_malloc(pool, MIB));
  size_t before;
  free_all(pool, allocate_touched(pool, 56 * MIB, 28 * MIB, &before));
  EVENTUALLY_LE(growth_since(before), 8 * MIB);
}

TEST(a_chunk_that_one_block_had_goes_back_for_a_sibling) {
  provider_t *provider;
  CHECK_OK(provider_create_from_pool(new_pool(NULL, .limit = 48 * MIB), NULL, &provider));
  pool = new_pool(provider);
  replace_often(SIZE);
  BLOCK(pool_malloc(pool, SIZE));
  CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 30 * MIB))));
  BLOCK(pool_malloc(new_pool(provider), 30 * MIB));
}

static void use_a_dozen(void *unused) {
  (void)unused;
  replace_often(16 * MIB);
  free_all(pool, allocate_many(pool, 12, 16 * MIB));
}

TEST(threads_that_take_turns_share_one_working_set) {
  pool = new_pool(new_mock()->provider);
  for (int thread = 0; thread < 8; thread++) run_then_sleep(use_a_dozen, NULL);
  CHECK_LE(counters_of(pool).peak_reserved_bytes, 2 * 12 * 16 * MIB);
}

static void *count_or_close(void *arrivals) {
  bool counts = __atomic_fetch_add((int *)arrivals, 1, __ATOMIC_RELAXED) == 0;
  for (int i = 0; i < 50; i++)
    CHECK_EQ(counts ? counters_of(pool).live_bytes : stats_of(pool).live_bytes, LIVE * SIZE);
  return NULL;
}

TEST(the_counters_miss_no_block_that_is_changing_hands) {
  for (size_t round = 0; round < repeats(100); round++) {
    pool = new_pool(NULL);
    void *blocks[LIVE];
    cut_blocks(blocks);
    on_two_threads(count_or_close, &(int){0});
    CHECK_OK(pool_destroy(pool));
  }
}

TEST(zeros_and_alignments_hold_in_blocks_that_were_kept) {
  FOR_EACH(size, 40 * KIB, 300 * KIB, 3 * MIB) {
    pool = new_pool(NULL);
    for (size_t i = 0; i < ENOUGH; i++) {
      size_t alignment = (size_t)16 << (i < ENOUGH / 2 ? 0 : i % 18);
      char *block = BLOCK(pool_aligned_calloc(pool, 1, size, alignment));
      CHECK_EQ((uintptr_t)block % alignment, 0);
      for (size_t at = 0; at < size; at += size / 7) CHECK_EQ(block[at]++, 0);
      CHECK_OK(pool_free(pool, block));
    }
  }
}

static size_t *passed;

static void *mix_calls(void *unused) {
  unsigned seed = gettid();
  size_t *blocks[SLOTS] = {0};
  for (size_t step = 1; step < repeats(100000); step++) {
    size_t **block = &blocks[rand_r(&seed) % SLOTS], words = (300 + rand_r(&seed) % 3000) * 128;
    if (step % 1500 == 0) *block = __atomic_exchange_n(&passed, *block, __ATOMIC_ACQ_REL);
    if (step % 7001 == 0) CHECK_OK(pool_trim(pool, GIB));
    if (*block) CHECK_EQ((*block)[**block - 1], (size_t)*block);
    if (*block) CHECK_EQ(usable_size(pool, *block) / 4096, (**block * 8 + 4095) / 4096);
    CHECK_OK(pool_free(pool, *block));
    *block = BLOCK(pool_malloc(pool, words * 8));
    **block = words, (*block)[words - 1] = (size_t)*block;
  }
  check_apart(pool, (blocks_t){(void **)blocks, SLOTS});
  CHECK_OK(pool_free_batch(pool, (void **)blocks, SLOTS));
  return unused;
}

TEST(threads_that_churn_random_sizes_and_pass_some_on_lose_nothing) {
  pool = new_pool(NULL);
  on_two_threads(mix_calls, NULL);
  CHECK_OK(pool_free(pool, passed));
  CHECK_EQ(counters_of(pool).live_bytes, 0);
  CHECK_LE(stats_of(pool).peak_reserved_bytes, 400 * MIB);
}

static void *churn_within_share(void *unused) {
  for (size_t step = 0; step < repeats(20000); step++)
    CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, (step / 100 % 2 ? 1 : 4) * MIB))));
  return unused;
}

TEST(kept_blocks_never_make_a_request_within_the_limit_fail) {
  pool = new_pool(NULL, .limit = 9 * MIB);
  on_two_threads(churn_within_share, NULL);
}

// Leaves a block that the thread has shrunk, and whose room it has kept.
static void shrink_beside_a_rival(void *out) {
  run_then_sleep(keep_one, (void *)SIZE);
  void *block = NULL;
  for (int i = 0; i < ENOUGH; i++) block = BLOCK(pool_realloc(pool, block, i % 2 ? SIZE : 4 * SIZE));
  paint(*(void **)out = block, SIZE, 1);
}

TEST(a_block_that_was_resized_often_is_like_any_other) {
  FOR_EACH(call, 0, 1, 2, 3) {
    pool = new_pool(NULL, .limit = 16 * MIB);
    char *block;
    shrink_beside_a_rival(&block);
    if (call == 0) CHECK_NO_BLOCK(pool_realloc(pool, block, 20 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
    if (call == 1) CHECK_NO_BLOCK(pool_realloc(pool, block + 64, SIZE), POOL_ERROR_INVALID_POINTER);
    if (call == 2) block = BLOCK(pool_realloc(pool, block, 15 * MIB));
    if (call == 3) block = BLOCK(pool_realloc(pool, block, 6 * SIZE));
    CHECK(is_painted(block, SIZE, 1));
    CHECK_EQ(counters_of(pool).live_bytes, usable_size(pool, block));
    CHECK_OK(pool_free(pool, block));
    CHECK_FAILS(pool_free(pool, block), POOL_ERROR_DOUBLE_FREE);
    CHECK_OK(pool_trim(pool, 0));
    CHECK_EQ(stats_of(pool).reserved_bytes, 0);
  }
}

TEST(a_provider_that_dies_during_a_resize_leaves_every_block_as_it_was) {
  FOR_EACH(size, 4 * SIZE - 100 * KIB, 30 * MIB) {
    mock_t *mock = new_mock(.host = true);
    pool = new_pool(mock->provider, .chunk_size = 4 * MIB);
    run_then_sleep(keep_one, (void *)((LIVE + 2) * SIZE));
    void *blocks[LIVE];
    cut_blocks(blocks);
    mock_fail(mock, MOCK_ALLOC, PROVIDER_ERROR_FATAL, ALWAYS);
    CHECK_NO_BLOCK(pool_realloc(pool, blocks[1], size), POOL_ERROR_PROVIDER_SPECIFIC);
    CHECK_OK(pool_free_batch(pool, blocks, LIVE));
  }
}

TEST(blocks_that_are_shrunk_to_stay_do_not_keep_their_room) {
  pool = new_pool(new_mock(.host = true)->provider);
  void *block;
  shrink_beside_a_rival(&block);
  for (int i = 0; i < 50; i++) BLOCK(pool_realloc(pool, BLOCK(pool_malloc(pool, 4 * MIB)), 40 * KIB));
  CHECK_LE(counters_of(pool).peak_reserved_bytes, 48 * MIB);
}

static void *resize_at_random(void *unused) {
  unsigned seed = gettid();
  void *blocks[LIVE] = {0};
  size_t sizes[LIVE] = {0};
  for (size_t step = 1; step < repeats(20000); step++) {
    size_t at = rand_r(&seed) % LIVE, size = 1 + rand_r(&seed) % (MIB >> rand_r(&seed) % 6);
    if (step % 3001 == 0) stats_of(pool);
    if (step % 50 == 0) CHECK_OK(pool_free(pool, blocks[at]));
    if (step % 50 == 0) blocks[at] = NULL, sizes[at] = 0;
    char *block = blocks[at] = BLOCK(pool_realloc(pool, blocks[at], size));
    for (size_t mark = 0; mark < size; mark += 10000) {
      if (mark < sizes[at]) CHECK_EQ(block[mark], (char)(1 + at + mark));
      block[mark] = 1 + at + mark;
    }
    CHECK_GE(usable_size(pool, block), sizes[at] = size);
  }
  check_apart(pool, (blocks_t){blocks, LIVE});
  CHECK_OK(pool_free_batch(pool, blocks, LIVE));
  return unused;
}

TEST(threads_that_resize_at_random_lose_nothing) {
  pool = new_pool(NULL);
  on_two_threads(resize_at_random, NULL);
  CHECK_EQ(counters_of(pool).live_bytes, 0);
}
