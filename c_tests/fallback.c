// A chain of providers, each used when those before it have nothing.
#include "support/composed.h"

TEST(a_link_is_used_up_before_the_next_is_asked) {
  mock_t *first = new_mock(.capacity = 3 * MIB), *second = new_mock();
  pool_t *pool = new_pool(new_chain(first->provider, second->provider));
  while (!second->calls[MOCK_ALLOC]) BLOCK(pool_malloc(pool, 100 * KIB));
  CHECK_GE(first->backed, 3 * MIB - 128 * KIB);
  CHECK_EQ(exception_get_code(), POOL_SUCCESS);
  CHECK_OK(pool_destroy(pool));
  CHECK_EQ(first->allocations + second->allocations, 0);
}

TEST(the_first_link_is_used_again_once_it_recovers) {
  mock_t *first = new_mock(), *second = new_mock();
  pool_t *pool = new_pool(new_chain(first->provider, second->provider));
  heard_t *heard = listen_for_failures();
  mock_fail(first, MOCK_ALLOC, POOL_ERROR_PROVIDER_SPECIFIC, ALWAYS);
  BLOCK(pool_malloc(pool, 40 * MIB));
  mock_heal(first);
  BLOCK(pool_malloc(pool, 40 * MIB));
  CHECK(first->allocations == 1 && second->allocations == 1);
  CHECK_EQ(heard->count, 0);
}

TEST(a_link_that_cannot_commit_is_passed_over) {
  mock_t *first = new_mock(.host = true, .commit = true, .purge = true, .capacity = MIB);
  pool_t *pool = new_pool(new_chain(first->provider, new_mock(.host = true)->provider));
  memset(BLOCK(pool_malloc(pool, 2 * MIB)), 1, 2 * MIB);
  CHECK_EQ(first->allocations, 0);
}

TEST(a_failure_tells_of_every_link_and_has_the_last_ones_codes) {
  FOR_EACH(count, 1, 3, 8) {
    provider_t *links[8];
    for (size_t i = 0; i < count; i++) {
      links[i] = new_faulty(NULL, .name = text("link%zu", i), .native_code = 100 + i,
                            .message = text("why%zu", i),
                            .result = i + 1 < count ? 0 : POOL_ERROR_PROVIDER_SPECIFIC);
    }
    provider_t *chain = create_chain(links, count);
    CHECK_NO_BLOCK(pool_malloc(new_pool(chain), 100), POOL_ERROR_PROVIDER_SPECIFIC);
    CHECK_EQ(last_failure().native_code, 100 + count - 1);
    CHECK_EQ(provider_get_last_failed(), chain);
    for (size_t i = 0; i < count; i++) {
      CHECK_CONTAINS(exception_get_what(), text("\"link%zu\" (code %zu)", i, 100 + i));
      if (count <= 3) CHECK_CONTAINS(exception_get_what(), text("why%zu", i));
    }
  }
}

TEST(blocks_suit_the_strictest_link) {
  mock_t *fine = new_mock(.host = true, .capacity = MIB);
  mock_t *coarse = new_mock(.granularity = 2 * MIB, .min_alignment = 256);
  pool_t *pool = new_pool(new_chain(fine->provider, coarse->provider));
  for (int i = 0; i < 10; i++) CHECK_EQ((uintptr_t)BLOCK(pool_malloc(pool, 16)) % 256, 0);
  CHECK_NO_BLOCK(pool_calloc(pool, 1, 16), POOL_ERROR_NOT_SUPPORTED);
}

// As when a small buffer stands before huge pages.
TEST(a_small_link_is_used_whatever_the_granularity_of_the_next) {
  mock_t *small = new_mock(.capacity = MIB), *coarse = new_mock(.granularity = 2 * MIB);
  mock_fail(coarse, MOCK_ALLOC, POOL_ERROR_OUT_OF_MEMORY, ALWAYS);
  BLOCK(pool_malloc(new_pool(new_chain(small->provider, coarse->provider)), 100));
}

TEST(realloc_moves_between_host_links) {
  char *buffer = map_memory(MIB, PROT_READ | PROT_WRITE);
  pool_t *pool = new_pool(new_chain(new_fixed(buffer, MIB), new_mock(.host = true)->provider));
  void *block = BLOCK(pool_malloc(pool, 5000));
  CHECK(is_inside(block, 5000, buffer, MIB));
  paint(block, 5000, 1);
  CHECK(is_painted(BLOCK(pool_realloc(pool, block, 2 * MIB)), 5000, 1));
}

TEST(realloc_refuses_to_move_from_a_device_to_another_link) {
  mock_t *device = new_mock(.copy = true, .capacity = MIB);
  pool_t *pool = new_pool(new_chain(device->provider, new_mock(.host = true)->provider));
  void *block = BLOCK(pool_malloc(pool, 5000));
  CHECK_NO_BLOCK(pool_realloc(pool, block, 2 * MIB), POOL_ERROR_NOT_SUPPORTED);
  CHECK_EQ(stats_of(pool).live_blocks, 1);
  CHECK_GE(usable_size(pool, block), 5000);
}

TEST(each_block_has_its_own_links_descriptor) {
  provider_t *shared;
  provider_file_options_t options = {.struct_size = sizeof options, .size = MIB};
  CHECK_OK(provider_create_shared_memory(NULL, &options, &shared));
  pool_t *pool = new_pool(new_chain(shared, new_mock(.host = true)->provider));
  void *first = BLOCK(pool_malloc(pool, 100)), *second = BLOCK(pool_malloc(pool, 2 * MIB));
  int fd;
  uint64_t offset;
  CHECK_OK(pool_get_descriptor(first, &fd, &offset));
  CHECK_FAILS(pool_get_descriptor(second, &fd, &offset), POOL_ERROR_NOT_SUPPORTED);
}

TEST(links_last_as_long_as_the_chains_pools) {
  mock_t *link = new_mock();
  provider_t *inner = new_chain(link->provider, link->provider), *chain = new_chain(inner);
  pool_t *pool = new_pool(chain);
  CHECK_OK(provider_destroy(link->provider));
  CHECK_OK(provider_destroy(inner));
  CHECK_OK(provider_destroy(chain));
  check_sound(pool);
  CHECK_EQ(link->calls[MOCK_DESTROY], 0);
  CHECK_OK(pool_destroy(pool));
  CHECK_EQ(link->calls[MOCK_DESTROY], 1);
}

TEST(bad_links_are_refused_and_good_ones_not_kept) {
  mock_t *good = new_mock();
  provider_t *links[9] = {good->provider, NULL}, *out = UNTOUCHED;
  FOR_EACH(count, 0, 2, 9) {
    CHECK_FAILS(provider_create_fallback(links, count, NULL, &out), POOL_ERROR_INVALID_ARGUMENT);
  }
  CHECK_FAILS(provider_create_fallback(NULL, 1, NULL, &out), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_OK(provider_destroy(good->provider));
  CHECK_EQ(good->calls[MOCK_DESTROY], 1);
  CHECK_FAILS(provider_create_fallback(links, 1, NULL, &out), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_EQ(out, UNTOUCHED);
}
