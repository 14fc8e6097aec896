// Growing a very large block, which moves its pages if it has a chunk to itself.
#include <sys/resource.h>

#include "support/fixtures.h"
#include "support/seam.h"

#define LARGE (40 * MIB)
#define LARGER (70 * MIB)
#define PAINTED (64 * KIB)

// Only the ends, so that most pages are never touched.
static char *new_large(pool_t *pool) {
  char *block = BLOCK(pool_malloc(pool, LARGE));
  paint(block, PAINTED, 1);
  paint(block + LARGE - PAINTED, PAINTED, 2);
  return block;
}

static char *grow(pool_t *pool, char *block, size_t size) {
  block = BLOCK(pool_realloc(pool, block, size));
  CHECK(is_painted(block, PAINTED, 1) && is_painted(block + LARGE - PAINTED, PAINTED, 2));
  CHECK_GE(usable_size(pool, block), size);
  CHECK_EQ(info_of(block + size - 1).block, block);
  block[size - 1] = 1;
  return block;
}

TEST(a_block_grows_under_a_limit_that_has_no_room_for_a_copy) {
  pool_t *pool = new_pool(NULL, .limit = LARGER + MIB);
  char *block = grow(pool, new_large(pool), LARGER);
  CHECK_LE(stats_of(pool).reserved_bytes, LARGER + MIB);
  CHECK_NO_BLOCK(pool_realloc(pool, block, LARGER + 2 * MIB), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_OK(pool_free(NULL, grow(pool, block, LARGER + MIB)));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(stats_of(pool).reserved_bytes, 0);
}

TEST(so_it_does_once_spare_memory_has_gone_back) {
  pool_t *pool = new_pool(NULL, .limit = 100 * MIB);
  char *block = new_large(pool);
  CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 30 * MIB))));
  grow(pool, block, LARGER);
}

TEST(so_it_does_beside_a_hole_that_has_been_purged) {
  pool_t *pool = new_pool(NULL, .limit = 100 * MIB);
  void *other = BLOCK(pool_realloc(pool, BLOCK(pool_malloc(pool, 90 * MIB)), 59 * MIB));
  CHECK_OK(pool_trim(pool, 0));
  char *block = new_large(pool);
  BLOCK(pool_realloc(pool, other, MIB));
  CHECK_OK(pool_trim(pool, 0));
  grow(pool, block, LARGER);
}

TEST(so_it_does_with_no_addresses_to_spare) {
  need_real_kernel("RLIMIT_AS");
  pool_t *pool = new_pool(NULL);
  char *block = new_large(pool);
  size_t most = mapped_bytes() + LARGER - LARGE + MIB;
  CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){most, most}), 0);
  grow(pool, block, LARGER);
}

TEST(no_step_to_a_gibibyte_holds_two_copies) {
  pool_t *pool = new_pool(NULL);
  char *block = new_large(pool);
  for (size_t size = LARGER; size < GIB; size += size / 2) {
    block = grow(pool, block, size);
    CHECK_EQ(stats_of(pool).peak_reserved_bytes, info_of(block).chunk_size);
  }
}

TEST(the_old_address_is_a_freed_block) {
  pool_t *pool = new_pool(NULL);
  char *block = new_large(pool), *old = block;
  // A mapping with free addresses after it grows where it is.
  for (size_t size = LARGER; block == old; size *= 2) block = grow(pool, block, size);
  CHECK_EQ(pool_free(pool, old), POOL_ERROR_DOUBLE_FREE);
  CHECK_EQ(stats_of(pool).live_blocks, 1);
}

TEST(a_neighbour_stays_where_it_is) {
  pool_t *pool = new_pool(NULL, .chunk_size = LARGE + 2 * MIB);
  char *block = new_large(pool), *neighbour = BLOCK(pool_malloc(pool, MIB));
  CHECK_EQ(info_of(neighbour).chunk, info_of(block).chunk);
  paint(neighbour, MIB, 3);
  grow(pool, block, LARGER);
  CHECK(is_painted(neighbour, MIB, 3));
  CHECK_OK(pool_free(pool, neighbour));
}

TEST(purged_pages_count_again_and_old_contents_are_still_cleared) {
  pool_t *pool = new_pool(NULL);
  char *block = BLOCK(pool_realloc(pool, grow(pool, new_large(pool), LARGER), LARGE));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(stats_of(pool).reserved_bytes, LARGE);
  block = grow(pool, block, 2 * LARGER);
  CHECK_EQ(stats_of(pool).reserved_bytes, info_of(block).chunk_size);
  BLOCK(pool_realloc(pool, block, MIB));
  CHECK(is_filled(BLOCK(pool_calloc(pool, 1, 2 * LARGER)), 2 * LARGER, 0));
}

static size_t refusals;

static bool refuse_mremap(const char *name, const uintptr_t arguments[6], intptr_t *result) {
  (void)arguments;
  *result = -ENOMEM;
  return strcmp(name, "mremap") == 0 && ++refusals;
}

TEST(the_block_is_copied_if_the_kernel_refuses) {
  seam_install(refuse_mremap);
  pool_t *pool = new_pool(NULL);
  heard_t *heard = listen_for_failures();
  CHECK_OK(pool_free(pool, grow(pool, new_large(pool), LARGER)));
  CHECK_EQ(refusals, 1);
  CHECK_EQ(heard->count, 0);
}

// The kernel moves only what is one mapping, and this makes three.
TEST(so_is_one_that_the_program_has_advised_in_part) {
  pool_t *pool = new_pool(NULL);
  char *block = new_large(pool);
  CHECK_EQ(madvise(block + 2 * MIB, 2 * MIB, MADV_DONTDUMP), 0);
  grow(pool, block, LARGER);
}

static void *other_block;

static void use_the_pools(void *pool) {
  CHECK_OK(pool_free(NULL, BLOCK(pool_malloc(pool, MIB))));
  CHECK_OK(pool_trim(pool, 0));
  CHECK_OK(pool_destroy(new_pool(NULL)));
}

static pool_t *remapping_pool;
static size_t interruptions;

static void work_as_another_thread(void *pool) {
  use_the_pools(pool);
  CHECK_NE(pool_free(pool, other_block), POOL_SUCCESS);
  in_child(use_the_pools, pool);
}

static bool work_during_mremap(const char *name, const uintptr_t arguments[6], intptr_t *result) {
  (void)arguments;
  if (strcmp(name, "mremap") != 0) return false;
  on_new_thread(work_as_another_thread, remapping_pool);
  *result = -ENOMEM;
  return interruptions++ > 0;
}

// The kernel agrees the first time, and refuses the second.
TEST(other_threads_allocate_and_fork_meanwhile_but_cannot_free_it) {
  seam_install(work_during_mremap);
  remapping_pool = new_pool(NULL);
  other_block = new_large(remapping_pool);
  other_block = grow(remapping_pool, other_block, LARGER);
  CHECK_OK(pool_free(remapping_pool, grow(remapping_pool, other_block, 2 * LARGER)));
  CHECK_EQ(interruptions, 2);
  CHECK_OK(pool_trim(remapping_pool, 0));
  CHECK_EQ(stats_of(remapping_pool).reserved_bytes, 0);
}

static void *grow_several(void *pool) {
  for (int round = 0; round < 30; round++) {
    char *block = new_large(pool);
    for (size_t size = LARGER; size < 4 * LARGER; size += size / 2) block = grow(pool, block, size);
    CHECK_OK(pool_free(NULL, block));
    CHECK_OK(pool_trim(pool, 0));
  }
  return NULL;
}

TEST(two_threads_take_each_others_old_addresses) {
  pool_t *pool = new_pool(NULL);
  on_two_threads(grow_several, pool);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(stats_of(pool).reserved_bytes, 0);
}

static size_t pleas;

static bool raise_limit(void *user, pool_t *pool, size_t size, pool_result_t reason) {
  (void)user, (void)size, (void)reason;
  pleas++;
  return pool_set_limit(pool, 2 * LARGER + MIB) == POOL_SUCCESS;
}

TEST(the_pressure_callback_hears_only_of_a_true_shortage) {
  pool_t *pool = new_pool(NULL, .limit = 100 * MIB, .on_pressure = raise_limit);
  char *block = new_large(pool);
  CHECK_OK(pool_free(pool, BLOCK(pool_malloc(pool, 30 * MIB))));
  block = grow(pool, block, LARGER);
  CHECK_EQ(pleas, 0);
  grow(pool, block, 2 * LARGER);
  CHECK_EQ(pleas, 1);
}
