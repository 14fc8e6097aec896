#include "streams.h"

stream_t *adopt_stream(void *handle) {
  stream_t *stream = malloc(sizeof *stream);
  *stream = (stream_t){handle, 0, stream_driver.host_alloc(sizeof(uint32_t))};
  *stream->released = 0;
  return stream;
}

stream_t *new_stream(void) { return adopt_stream(stream_driver.create()); }

uint32_t stall(stream_t *stream) {
  uint32_t number = __atomic_add_fetch(&stream->stalls, 1, __ATOMIC_SEQ_CST);
  stream_driver.add(stream->handle, (work_t){.gate = stream->released, .value = number});
  return number;
}

void release_stalls(stream_t *stream, uint32_t up_to) {
  uint32_t before = __atomic_load_n(stream->released, __ATOMIC_SEQ_CST);
  while (before < up_to && !__atomic_compare_exchange_n(stream->released, &before, up_to, false,
                                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
  }
}

bool is_released(const stream_t *stream, uint32_t number) {
  return __atomic_load_n(stream->released, __ATOMIC_SEQ_CST) >= number;
}

static void *release_after_a_moment(void *copy) {
  usleep(50 * 1000);
  release_stalls(copy, ((stream_t *)copy)->stalls);
  free(copy);
  return NULL;
}

pthread_t release_soon(stream_t *stream) {
  pthread_t thread;
  void *copy = memcpy(malloc(sizeof *stream), stream, sizeof *stream);
  CHECK_EQ(pthread_create(&thread, NULL, release_after_a_moment, copy), 0);
  return thread;
}

void drain(stream_t *stream) {
  release_stalls(stream, stream->stalls);
  stream_driver.wait(stream->handle);
}

void queue_fill(stream_t *stream, void *block, size_t size, uint8_t value) {
  stream_driver.add(stream->handle, (work_t){.to = block, .size = size, .value = value});
}

void *queue_read(stream_t *stream, const void *block, size_t size) {
  void *host = stream_driver.host_alloc(size);
  stream_driver.add(stream->handle, (work_t){.to = host, .from = block, .size = size});
  return host;
}

static void free_on_a_new_stream(void *pool) {
  stream_t *stream = new_stream();
  CHECK_OK(pool_free_async(pool, BLOCK(pool_malloc_async(pool, 1, stream->handle)), stream->handle));
  CHECK_OK(pool_synchronize(pool));
}

void crowd(pool_t *pool, void *stream, size_t size) {
  sleeper_t *rival = run_then_sleep(free_on_a_new_stream, pool);
  for (int i = 0; i < 100; i++)
    CHECK_OK(pool_free_async(pool, BLOCK(pool_malloc_async(pool, size, stream)), stream));
  finish(rival);
}

bool overlap(const void *first, size_t first_size, const void *second, size_t second_size) {
  return (const char *)first < (const char *)second + second_size &&
         (const char *)second < (const char *)first + first_size;
}
