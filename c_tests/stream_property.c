// Seeded runs of calls on several streams: no block is handed out while work on it may be pending,
// unless to the one stream that the work is on. POOL_TEST_SEEDS says how many.
#include <stdatomic.h>

#include "support/streams.h"

enum { STREAMS = 3, PLAIN = STREAMS, THREADS = 2, SLOTS = 24, STEPS = 1500, PROBE = 64 };

// A live block, or one that has been freed while `work` on some streams was pending.
typedef struct {
  char *start;
  size_t size;
  bool is_live;
  uint32_t work[STREAMS];
} claim_t;

// Bytes that a stream wrote to a block's end, and reads just before the block's free.
typedef struct {
  const char *read;
  uint8_t tag;
} probe_t;

static struct {
  pthread_mutex_t lock;
  claim_t claims[THREADS * STEPS];
  size_t claim_count, reused_early, reused_late;
  probe_t probes[THREADS * STEPS * STREAMS];
  size_t probe_count;
} model = {.lock = PTHREAD_MUTEX_INITIALIZER};

static pool_t *pool;
static stream_t *streams[STREAMS];
static atomic_size_t progress;
static atomic_bool is_over;
// Marks, trims and changes of stream are rare, so that threads keep blocks to themselves.
static bool is_calm;

typedef struct {
  claim_t *claim;
  size_t home;  // a stream, or PLAIN
  bool is_marked[STREAMS];
} slot_t;

// Work cannot be done before its stall is released, so this may be asked at any time afterwards.
static claim_t *stake(char *start, size_t size, size_t home) {
  for (claim_t *old = model.claims; old < model.claims + model.claim_count; old++) {
    if (!overlap(start, size, old->start, old->size)) continue;
    if (old->is_live) FAIL("%zu bytes at %p overlap a live block", size, start);
    for (size_t s = 0; s < STREAMS; s++) {
      bool is_pending = !is_released(streams[s], old->work[s]);
      if (is_pending && s != home) FAIL("%zu bytes at %p are in use on stream %zu", size, start, s);
      model.reused_early += is_pending;
      model.reused_late += old->work[s] && s != home;
    }
  }
  claim_t *claim = &model.claims[model.claim_count++];
  *claim = (claim_t){start, size, .is_live = true};
  return claim;
}

static void allocate(slot_t *slot, size_t home, unsigned *seed) {
  size_t size = (size_t)PROBE << rand_r(seed) % 15;
  size += rand_r(seed) % 2 * (rand_r(seed) % size);
  char *start = home == PLAIN ? pool_malloc(pool, size)
                              : pool_malloc_async(pool, size, streams[home]->handle);
  if (!start) CHECK_EQ(exception_get_code(), POOL_ERROR_LIMIT_EXCEEDED);
  if (!start) return;
  pthread_mutex_lock(&model.lock);
  *slot = (slot_t){.claim = stake(start, size, home), .home = home};
  pthread_mutex_unlock(&model.lock);
}

// Only under the model's lock, which keeps a stream's stalls in the order of their numbers.
static void use(claim_t *claim, size_t s, bool writes, uint8_t tag) {
  char *end = claim->start + claim->size - PROBE;
  if (writes) queue_fill(streams[s], end, PROBE, tag);
  claim->work[s] = stall(streams[s]);
  const char *read = queue_read(streams[s], end, PROBE);
  if (writes) model.probes[model.probe_count++] = (probe_t){read, tag};
}

static void release(slot_t *slot, size_t preferred, unsigned *seed) {
  size_t on = slot->home == PLAIN ? preferred : slot->home;
  char *start = slot->claim->start;
  pthread_mutex_lock(&model.lock);
  for (size_t s = 0; s < STREAMS; s++) {
    if (s == on || slot->is_marked[s]) use(slot->claim, s, s == on, rand_r(seed));
  }
  slot->claim->is_live = false;
  // A Level Zero list takes one thread's commands at a time.
  CHECK_OK(on == PLAIN ? pool_free(pool, start) : pool_free_async(pool, start, streams[on]->handle));
  pthread_mutex_unlock(&model.lock);
  slot->claim = NULL;
}

static void *play(void *first_seed) {
  unsigned seed = (uintptr_t)first_seed;
  slot_t slots[SLOTS] = {0};
  // Long stretches on one stream, since those are what lets a pool put events off.
  size_t favourite = 0;
  for (size_t step = 0; step < STEPS; step++, progress++) {
    if (rand_r(&seed) % 300 == 0) favourite = rand_r(&seed) % STREAMS;
    bool is_quiet = is_calm && rand_r(&seed) % 16;
    size_t stream = is_quiet || rand_r(&seed) % 8 ? favourite : (size_t)rand_r(&seed) % (STREAMS + 1);
    slot_t *slot = &slots[rand_r(&seed) % SLOTS];
    unsigned choice = rand_r(&seed) % 100, other = rand_r(&seed) % STREAMS;
    if (choice < 6) {
      uint32_t stalls = __atomic_load_n(&streams[other]->stalls, __ATOMIC_SEQ_CST);
      release_stalls(streams[other], stalls - rand_r(&seed) % 8 % (stalls + 1));
    } else if (choice == 6 && !is_quiet && rand_r(&seed) % 4 == 0) {
      CHECK_OK(pool_trim(pool, 0));
    } else if (!slot->claim) {
      allocate(slot, stream, &seed);
    } else if (choice < 12 && !is_quiet) {
      CHECK_OK(pool_record_stream(pool, slot->claim->start, streams[other]->handle));
      slot->is_marked[other] = true;
    } else {
      release(slot, stream, &seed);
    }
  }
  for (slot_t *slot = slots; slot < slots + SLOTS; slot++) {
    if (slot->claim) release(slot, PLAIN, &seed);
  }
  return NULL;
}

// A call may wait when memory has run out, and so may a driver that is given memory back.
static void *release_when_stuck(void *unused) {
  for (size_t turn = 0; !is_over; turn++) {
    size_t before = progress;
    usleep(500);
    stream_t *stream = streams[turn % STREAMS];
    if (progress == before) release_stalls(stream, __atomic_load_n(&stream->stalls, __ATOMIC_SEQ_CST));
  }
  return unused;
}

static void run(unsigned seed, size_t threads, size_t limit) {
  note("seed %u, %zu threads, limit %zu", seed, threads, limit);
  provider_t *provider = kind_provider();
  pool = new_pool(provider, .limit = limit);
  for (size_t s = 0; s < STREAMS; s++) streams[s] = new_stream();
  model.claim_count = model.probe_count = 0;
  is_over = false;
  pthread_t releaser, players[THREADS];
  CHECK_EQ(pthread_create(&releaser, NULL, release_when_stuck, NULL), 0);
  for (size_t i = 0; i < threads; i++) {
    CHECK_EQ(pthread_create(&players[i], NULL, play, (void *)(uintptr_t)(THREADS * seed + i)), 0);
  }
  for (size_t i = 0; i < threads; i++) CHECK_EQ(pthread_join(players[i], NULL), 0);
  is_over = true;
  CHECK_EQ(pthread_join(releaser, NULL), 0);

  for (size_t s = 0; s < STREAMS; s++) drain(streams[s]);
  for (size_t i = 0; i < model.probe_count; i++) {
    CHECK(is_filled(model.probes[i].read, PROBE, model.probes[i].tag));
  }
  CHECK_OK(pool_synchronize(pool));
  pool_stats_t stats = stats_of(pool);
  CHECK_EQ(stats.live_blocks + stats.pending_bytes, 0);
  if (limit) CHECK_LE(stats.peak_reserved_bytes, limit);
  CHECK_OK(pool_trim(pool, 0));
  CHECK_EQ(stats_of(pool).reserved_bytes, 0);
  CHECK_OK(pool_destroy(pool));
  CHECK_OK(kind_destroy(provider));
  CHECK_OK(kind_clean_up());
}

TEST_ON(STREAM_KINDS, no_block_is_reused_while_work_on_it_is_pending) {
  unsigned seeds = atoi(getenv("POOL_TEST_SEEDS") ?: "4");
  for (unsigned seed = 0; seed < seeds; seed++) run(seed, 1 + seed % 2, seed % 4 < 2 ? 0 : 12 * MIB);
  is_calm = true;
  for (unsigned seed = 0; seed < seeds; seed++) run(seed, THREADS, seed % 2 ? 0 : 24 * MIB);
  // A pool that reused nothing would pass all the rest.
  CHECK_GT(model.reused_early, 100);
  CHECK_GT(model.reused_late, 100);
}
