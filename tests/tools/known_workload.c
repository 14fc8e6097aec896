// Usage: known_workload os|cuda|malloc INTERVAL
// Prints the bytes that each call site allocated and kept. A pool's profile goes to heap.pb.
#include <pool.h>
#include <pthread.h>
#include <string.h>

#include "support/require.h"

static pool_t *pool;

#define SITE(name, size, count, kept_of_four)                                    \
  static void *name(void *unused) {                                            \
    size_t all = 0, kept = 0;                                                    \
    for (size_t i = 0; i < (count); i++) {                                     \
      void *block = pool ? pool_malloc(pool, size) : malloc(size);               \
      REQUIRE(block);                                                            \
      all += size;                                                               \
      if ((int)(i % 4) < (kept_of_four)) {                                       \
        kept += size;                                                            \
      } else {                                                                 \
        pool ? (void)POOL_CHECK(pool_free(pool, block)) : free(block);           \
      }                                                                          \
    }                                                                            \
    printf("%s %zu %zu\n", #name, all, kept);                                    \
    return unused;                                                               \
  }

SITE(nodes, 48, 2000000, 4)
SITE(strings, 100 + i * 7919 % 900, 400000, 2)
SITE(temporaries, 4000, 20000, 0)
SITE(frames, 90000, 2000, 4)
SITE(tensors, 3000000, 40, 1)
SITE(in_a_thread, 256, 400000, 4)

// A trim takes a bin off its slab, between one pick and the next.
static size_t after_trim(size_t size) {
  REQUIRE(!pool || !POOL_CHECK(pool_trim(pool, SIZE_MAX)));
  return size;
}

SITE(trimmed, i % 5 ? 1000 : after_trim(1000), 20000, 4)

// Long slabs that are wholly free give the most blocks in one sweep.
static void waves(void) {
  enum { WAVES = 30, BLOCKS = 1000, SIZE = 8192 };
  static void *blocks[BLOCKS];
  for (int wave = 0; wave < WAVES; wave++) {
    for (int i = 0; i < BLOCKS; i++)
      REQUIRE(blocks[i] = pool ? pool_malloc(pool, SIZE) : malloc(SIZE));
    for (int i = 0; i < BLOCKS; i++)
      pool ? (void)POOL_CHECK(pool_free(pool, blocks[i])) : free(blocks[i]);
  }
  printf("waves %d 0\n", WAVES * BLOCKS * SIZE);
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  provider_t *provider = NULL;
  if (!strcmp(argv[1], "cuda")) REQUIRE(!POOL_CHECK(provider_create_cuda(NULL, &provider)));
  if (strcmp(argv[1], "malloc")) {
    REQUIRE(!POOL_CHECK(pool_create(provider, NULL, &pool)));
    REQUIRE(!POOL_CHECK(pool_start_profile(pool, atol(argv[2]))));
  }
  waves();
  trimmed(NULL);
  pthread_t thread;
  REQUIRE(!pthread_create(&thread, NULL, in_a_thread, NULL));
  tensors(frames(temporaries(strings(nodes(NULL)))));
  REQUIRE(!pthread_join(thread, NULL));
  return pool && POOL_CHECK(pool_save_report(pool, POOL_REPORT_PROFILE, "heap.pb"));
}
