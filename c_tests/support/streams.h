// Streams of the selected kind's device, with work that lasts as long as a test wants.
#ifndef STREAMS_H
#define STREAMS_H

#include "kinds.h"

// Each harness has one. Streams are those of the latest provider's device.
typedef struct {
  void *(*create)(void);
  void (*add)(void *stream, work_t work);
  void (*wait)(void *stream);
  // Memory that both the CPU and the streams can reach. Never freed.
  void *(*host_alloc)(size_t size);
} stream_driver_t;
extern const stream_driver_t stream_driver;

typedef struct {
  void *handle;
  uint32_t stalls;     // how many have been queued
  uint32_t *released;  // how many of them may end
} stream_t;

stream_t *new_stream(void);
// For a handle that the test has made.
stream_t *adopt_stream(void *handle);
// Holds up all later work until it is released. Returns its number, from 1.
uint32_t stall(stream_t *stream);
void release_stalls(stream_t *stream, uint32_t up_to);
bool is_released(const stream_t *stream, uint32_t number);
// Releases every stall so far from another thread, a moment from now. Join the thread.
pthread_t release_soon(stream_t *stream);
// Releases every stall, and waits for the stream.
void drain(stream_t *stream);

void queue_fill(stream_t *stream, void *block, size_t size, uint8_t value);
// Returns host memory that has the bytes once the stream has come this far.
void *queue_read(stream_t *stream, const void *block, size_t size);

// Has a pool see that threads crowd its streams, and this thread keep `size` bytes for the stream.
void crowd(pool_t *pool, void *stream, size_t size);

bool overlap(const void *first, size_t first_size, const void *second, size_t second_size);

#endif
