// pool_trim gives free memory back.
#include <sys/syscall.h>

#include "support/fixtures.h"

TEST(an_empty_pool_gives_everything_back) {
  FOR_EACH_KIND_OF_SIZE(size) {
    mock_t *mock = new_mock();
    pool_t *pool = new_pool(mock->provider);
    free_all(pool, allocate_many(pool, size < 100 * KIB ? 50000 : 50, size));
    CHECK_OK(pool_trim(pool, 0));
    CHECK_EQ(mock->allocations, 0);
    CHECK_EQ(stats_of(pool).reserved_bytes, 0);
    CHECK_EQ(stats_of(pool).peak_reserved_bytes, mock->peak_backed);
    check_sound(pool);
  }
}

TEST(keeps_at_most_what_is_asked_and_not_much_less) {
  FOR_EACH(purges, false, true) {
    pool_t *pool = new_pool(new_mock(.purge = purges)->provider, .chunk_size = 2 * MIB);
    free_all(pool, allocate_many(pool, 40000, 1000));
    size_t held = stats_of(pool).reserved_bytes;
    CHECK_OK(pool_trim(pool, SIZE_MAX));
    CHECK_EQ(stats_of(pool).reserved_bytes, held);
    FOR_EACH(keep, 21 * MIB, 8 * MIB, 5 * MIB + 1) {
      CHECK_OK(pool_trim(pool, keep));
      CHECK_LE(stats_of(pool).reserved_bytes, keep);
      CHECK_GE(stats_of(pool).reserved_bytes, keep - 2 * MIB);
    }
  }
}

TEST(pages_around_live_blocks_stop_being_resident) {
  pool_t *pool = new_pool(NULL);
  size_t before = resident_bytes();
  blocks_t blocks = allocate_many(pool, 64 * KIB, KIB);
  for (size_t i = 0; i < blocks.count; i++) memset(blocks.at[i], i / 4096 + 1, KIB);
  CHECK_GE(resident_bytes(), before + 64 * MIB);
  for (size_t i = 0; i < blocks.count; i++) {
    if (i % 4096) CHECK_OK(pool_free(pool, blocks.at[i]));
  }
  CHECK_OK(pool_trim(pool, 0));
  CHECK_LT(resident_bytes(), before + 8 * MIB);
  CHECK_LE(stats_of(pool).reserved_bytes, 16 * 64 * KIB);
  for (size_t i = 0; i < blocks.count; i += 4096) CHECK(is_filled(blocks.at[i], KIB, i / 4096 + 1));
}

TEST(without_purge_a_partly_used_chunk_stays) {
  mock_t *mock = new_mock();
  pool_t *pool = new_pool(mock->provider, .chunk_size = 4 * MIB);
  blocks_t blocks = allocate_many(pool, 20, MIB);
  void *kept = blocks.at[--blocks.count];
  free_all(pool, blocks);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(mock->allocations, 1);
  CHECK(mock_is_allocation(mock, info_of(kept).chunk, 4 * MIB));
}

static void use_one_size(void *pool) { free_all(pool, allocate_many(pool, 20000, 512)); }

TEST(leaves_no_slab_for_sleeping_threads_or_dead_ones) {
  pool_t *pool = new_pool(NULL);
  sleeper_t *sleepers[4];
  for (size_t i = 0; i < COUNT(sleepers); i++) sleepers[i] = run_then_sleep(use_one_size, pool);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_LE(stats_of(pool).reserved_bytes, COUNT(sleepers) * 64 * KIB);
  // Without membarrier, as under an emulator, each may keep its slab.
  if (syscall(SYS_membarrier, 0, 0, 0) > 0) CHECK_EQ(stats_of(pool).reserved_bytes, 0);
  for (size_t i = 0; i < COUNT(sleepers); i++) finish(sleepers[i]);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(stats_of(pool).reserved_bytes, 0);
}

TEST(a_trimmed_fixed_buffer_is_whole_again) {
  provider_t *provider = new_fixed(map_memory(MIB, PROT_NONE), MIB);
  pool_t *pool = new_pool(provider);
  free_all(pool, exhaust(pool, 100));
  CHECK_OK(pool_trim(pool, 0));
  void *all;
  CHECK_OK(provider_alloc(provider, MIB, 0, &all));
}
