#include "contention/workloads.h"

#include <string.h>
#include <sys/mman.h>

#include "support/require.h"
#include "support/units.h"

static uint32_t draw(worker_t *worker) { return (uint32_t)random_next(&worker->random); }

static size_t any_size(worker_t *worker) { return worker->sizes[draw(worker) % SIZES]; }

static void **any_block(worker_t *worker) {
  return &worker->blocks[uniform(draw(worker), 0, worker->workload->live - 1)];
}

static void *made(worker_t *worker, void *block) {
  REQUIRE(block);
  worker->calls++;
  return block;
}

static void release(worker_t *worker, void *block) {
  REQUIRE(pool_free(worker->pool, block) == POOL_SUCCESS);
  worker->calls += block != NULL;
}

static void replace(worker_t *worker) {
  void **place = any_block(worker);
  release(worker, *place);
  *place = made(worker, pool_malloc(worker->pool, any_size(worker)));
}

static void replace_with_zeros(worker_t *worker) {
  void **place = any_block(worker);
  release(worker, *place);
  *place = made(worker, pool_calloc(worker->pool, 1, any_size(worker)));
}

static void resize(worker_t *worker) {
  void **place = any_block(worker);
  *place = made(worker, pool_realloc(worker->pool, *place, any_size(worker)));
}

static void grow(worker_t *worker) {
  void **place = any_block(worker);
  uint32_t *size = &worker->lengths[place - worker->blocks];
  *size += *size / 2;
  if (!*place || *size > worker->workload->most) {
    release(worker, *place);
    *place = NULL, *size = worker->workload->least + draw(worker) % worker->workload->least;
  }
  *place = made(worker, pool_realloc(worker->pool, *place, *size));
}

static void replace_all(worker_t *worker) {
  for (uint32_t i = 0; i < worker->workload->live; i++) release(worker, worker->blocks[i]);
  for (uint32_t i = 0; i < worker->workload->live; i++)
    worker->blocks[i] = made(worker, pool_malloc(worker->pool, any_size(worker)));
}

static void replace_on_stream(worker_t *worker) {
  void **place = any_block(worker);
  streams_t streams = worker->workload->streams;
  char *stream = streams == ONE_FOR_ALL ? (void *)worker->pool : worker;
  if (streams == TWO_EACH) stream += (place - worker->blocks) % 2;
  REQUIRE(pool_free_async(worker->pool, *place, stream) == POOL_SUCCESS);
  worker->calls++;
  *place = made(worker, pool_malloc_async(worker->pool, any_size(worker), stream));
}

static void swap_with_any_thread(worker_t *worker) {
  void *block = made(worker, pool_malloc(worker->pool, any_size(worker)));
  release(worker, __atomic_exchange_n(any_block(worker), block, __ATOMIC_ACQ_REL));
}

/* Random sizes reach a new peak now and then, ever more seldom, and that takes more memory. One
   visit to the arena is about 30 writes. */
#define RARELY .allowed = {0, 200}
#define OFTEN .allowed = {300, INFINITY}

const workload_t WORKLOADS[] = {
    {"pair", "one block of 64 B", replace, 1, 64, 64, .allowed = {0, 0}},
    {"small", "1,024 of 8 B to 1 KiB", replace, 1024, 8, KIB, RARELY},
    {"batch", "the same, all freed at once", replace_all, 1024, 8, KIB, RARELY},
    {"medium", "64 of 1 to 256 KiB", replace, 64, KIB, 256 * KIB, RARELY},
    {"large-pair", "one of 1 MiB", replace, 1, MIB, MIB, .allowed = {0, 0}},
    {"large-batch", "8 of 4 MiB, all freed at once", replace_all, 8, 4 * MIB, 4 * MIB,
     .allowed = {0, 0}},
    {"large-equal", "500 of 512 KiB", replace, 500, 512 * KIB, 512 * KIB, RARELY},
    {"large", "16 of 256 KiB to 32 MiB", replace, 16, 256 * KIB, 32 * MIB, .allowed = {0, 1000}},
    {"large-many", "256 of 260 KiB to 1 MiB", replace, 256, 260 * KIB, MIB, RARELY},
    {"zeros", "calloc, 64 of 8 B to 16 KiB", replace_with_zeros, 64, 8, 16 * KIB, RARELY},
    {"large-zeros", "calloc, 4 of 32 to 64 KiB", replace_with_zeros, 4, 32 * KIB, 64 * KIB,
     RARELY},
    {"resize", "realloc, 64 of 8 B to 16 KiB", resize, 64, 8, 16 * KIB, RARELY},
    {"large-resize", "realloc, 4 of 32 to 512 KiB", resize, 4, 32 * KIB, 512 * KIB, RARELY},
    {"vectors", "realloc, 4 that grow by half to 1 MiB", grow, 4, 4 * KIB, MIB, RARELY},
    {"stream", "16 of 4 KiB to 1 MiB, on a stream each", replace_on_stream, 16, 4 * KIB, MIB,
     .streams = ONE_EACH, RARELY},
    {"stream-pair", "one of 256 B, on a stream each", replace_on_stream, 1, 256, 256,
     .streams = ONE_EACH, .allowed = {0, 0}},
    {"stream-many", "512 of 256 B to 256 KiB, on a stream each", replace_on_stream, 512, 256,
     256 * KIB, .streams = ONE_EACH, .allowed = {0, 1000}},
    {"streams", "16 of 4 KiB to 1 MiB, over two streams each", replace_on_stream, 16, 4 * KIB, MIB,
     .streams = TWO_EACH, RARELY},
    {"one-stream", "the same, all on one stream", replace_on_stream, 16, 4 * KIB, MIB,
     .streams = ONE_FOR_ALL, RARELY},
    {"handoff", "1,024 of 8 B to 1 KiB, freed by any thread", swap_with_any_thread, 1024, 8, KIB,
     .shares_blocks = true, OFTEN},
};
const size_t WORKLOAD_COUNT = COUNT_OF(WORKLOADS);

static pool_result_t map(void *user, size_t size, size_t alignment, void **out,
                         pool_native_error_t *error) {
  (void)user, (void)alignment, (void)error;
  *out = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return *out == MAP_FAILED ? POOL_ERROR_OUT_OF_MEMORY : POOL_SUCCESS;
}

static pool_result_t unmap(void *user, void *memory, size_t size, pool_native_error_t *error) {
  (void)user, (void)error;
  return munmap(memory, size) == 0 ? POOL_SUCCESS : POOL_ERROR_PROVIDER_SPECIFIC;
}

static pool_result_t record(void *user, void *stream, void **event, pool_native_error_t *error) {
  (void)user, (void)error;
  *event = stream;
  return POOL_SUCCESS;
}

static pool_result_t query(void *user, void *event, bool *is_done, pool_native_error_t *error) {
  (void)user, (void)event, (void)error;
  *is_done = true;
  return POOL_SUCCESS;
}

static void forget(void *user, void *event) { (void)user, (void)event; }

pool_t *new_pool_for(const workload_t *workload) {
  provider_ops_t ops = {
      .struct_size = sizeof ops,
      .alloc = map,
      .free = unmap,
      .record_event = record,
      .query_event = query,
      .destroy_event = forget,
  };
  provider_t *provider = NULL;
  pool_t *pool;
  if (workload->streams) REQUIRE(provider_create(&ops, NULL, &provider) == POOL_SUCCESS);
  REQUIRE(pool_create(provider, NULL, &pool) == POOL_SUCCESS);
  if (provider) REQUIRE(provider_destroy(provider) == POOL_SUCCESS);
  return pool;
}

worker_t *new_workers(const workload_t *workload, pool_t *pool, unsigned count) {
  worker_t *workers = aligned_alloc(_Alignof(worker_t), count * sizeof *workers);
  REQUIRE(workers);
  for (unsigned i = 0; i < count; i++) {
    worker_t *worker = &workers[i];
    *worker = (worker_t){.pool = pool, .workload = workload, .number = i, .random = {i + 1}};
    worker->blocks = (workload->shares_blocks ? workers : worker)->own_blocks;
    for (int size = 0; size < SIZES; size++)
      worker->sizes[size] = log_uniform(draw(worker), workload->least, workload->most);
  }
  return workers;
}

uint64_t run_team(worker_t *workers, unsigned count, void *(*work)(void *worker)) {
  pthread_barrier_t barrier;
  REQUIRE(pthread_barrier_init(&barrier, NULL, count) == 0);
  pthread_t threads[count];
  for (unsigned i = 0; i < count; i++) {
    workers[i].barrier = &barrier;
    REQUIRE(pthread_create(&threads[i], NULL, work, &workers[i]) == 0);
  }
  uint64_t calls = 0;
  for (unsigned i = 0; i < count; i++) {
    REQUIRE(pthread_join(threads[i], NULL) == 0);
    calls += workers[i].calls;
  }
  REQUIRE(pthread_barrier_destroy(&barrier) == 0);
  return calls;
}

bool is_chosen(const workload_t *workload, char **names) {
  bool chosen = !*names;
  for (; *names; names++) chosen |= strcmp(*names, workload->name) == 0;
  return chosen;
}
