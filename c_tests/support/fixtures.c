// The fixtures that are about pools and their blocks.
#include "fixtures.h"

pool_t *create_pool(provider_t *provider, pool_options_t options) {
  pool_t *pool;
  CHECK_OK(pool_create(provider, &options, &pool));
  return pool;
}

provider_t *create_fixed(void *memory, size_t size, provider_fixed_options_t options) {
  provider_t *provider;
  CHECK_OK(provider_create_fixed(memory, size, &options, &provider));
  return provider;
}

pool_counters_t counters_of(const pool_t *pool) {
  pool_counters_t counters = {.struct_size = sizeof counters};
  CHECK_OK(pool_get_counters(pool, &counters));
  return counters;
}

pool_stats_t stats_of(const pool_t *pool) {
  pool_stats_t stats = {.struct_size = sizeof stats};
  CHECK_OK(pool_get_stats(pool, &stats));
  return stats;
}

pool_block_info_t info_of(const void *address) {
  pool_block_info_t info = {.struct_size = sizeof info};
  CHECK_OK(pool_get_block_info(address, &info));
  return info;
}

size_t usable_size(const pool_t *pool, const void *block) {
  size_t size;
  CHECK_OK(pool_get_usable_size(pool, block, &size));
  return size;
}

exception_info_t last_failure(void) {
  exception_info_t info = {.struct_size = sizeof info};
  CHECK_OK(exception_get_info(&info));
  return info;
}

blocks_t allocate_many(pool_t *pool, size_t count, size_t size) {
  blocks_t blocks = {calloc(count, sizeof(void *)), count};
  for (size_t i = 0; i < count; i++) blocks.at[i] = BLOCK(pool_malloc(pool, size));
  return blocks;
}

blocks_t exhaust(pool_t *pool, size_t size) {
  enum { TOO_MANY = 1 << 20 };
  blocks_t blocks = {calloc(TOO_MANY, sizeof(void *)), 0};
  while ((blocks.at[blocks.count] = pool_malloc(pool, size))) CHECK_LT(++blocks.count, TOO_MANY);
  return blocks;
}

void free_all(pool_t *pool, blocks_t blocks) {
  for (size_t i = 0; i < blocks.count; i++) CHECK_OK(pool_free(pool, blocks.at[i]));
  free(blocks.at);
}

static int by_address(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)*(void *const *)left, b = (uintptr_t)*(void *const *)right;
  return (a > b) - (a < b);
}

void check_apart(const pool_t *pool, blocks_t blocks) {
  qsort(blocks.at, blocks.count, sizeof(void *), by_address);
  for (size_t i = 1; i < blocks.count; i++) {
    CHECK_LE((char *)blocks.at[i - 1] + usable_size(pool, blocks.at[i - 1]), blocks.at[i]);
  }
}

void check_sound(pool_t *pool) {
  pool_stats_t before = stats_of(pool);
  blocks_t blocks = allocate_many(pool, 100, 48);
  size_t others[] = {0, 16, 200, 3000, 3000, 20 * KIB, 100 * KIB, 300 * KIB};
  for (size_t i = 0; i < COUNT(others); i++) {
    CHECK_OK(pool_free(pool, blocks.at[i]));
    blocks.at[i] = BLOCK(pool_malloc(pool, others[i]));
  }
  check_apart(pool, blocks);
  CHECK_EQ(stats_of(pool).live_blocks, before.live_blocks + blocks.count);
  free_all(pool, blocks);
  CHECK_EQ(stats_of(pool).live_blocks, before.live_blocks);
  CHECK_EQ(stats_of(pool).live_bytes, before.live_bytes);
}

static unsigned char pattern(size_t i, unsigned seed) { return i * 7 + (i >> 8) + seed * 31 + 1; }

void paint(void *start, size_t size, unsigned seed) {
  for (size_t i = 0; i < size; i++) ((unsigned char *)start)[i] = pattern(i, seed);
}

bool is_painted(const void *start, size_t size, unsigned seed) {
  for (size_t i = 0; i < size; i++) {
    if (((const unsigned char *)start)[i] != pattern(i, seed)) return false;
  }
  return true;
}

bool is_filled(const void *start, size_t size, unsigned char value) {
  const unsigned char *bytes = start;
  return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

bool is_inside(const void *start, size_t size, const void *outer, size_t outer_size) {
  uintptr_t from = (uintptr_t)start, outer_from = (uintptr_t)outer;
  return outer_from <= from && from + size <= outer_from + outer_size;
}

static void hear(void *user, const exception_info_t *info) {
  heard_t *heard = user;
  heard->count++;
  heard->last = *info;
}

heard_t *listen_for_failures(void) {
  heard_t *heard = calloc(1, sizeof *heard);
  exception_set_handler(hear, heard);
  return heard;
}

char *report_of(const pool_t *pool, uint32_t format) {
  char *report;
  size_t size;
  FILE *stream = open_memstream(&report, &size);
  CHECK_OK(pool_write_report(pool, format, stream));
  fclose(stream);
  return report;
}
