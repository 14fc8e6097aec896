// A pool of the selected kind and two of its streams, for the file that includes this.
#ifndef TWO_STREAMS_H
#define TWO_STREAMS_H

#include "streams.h"

static provider_t *provider;
static pool_t *pool;
static stream_t *first, *second;

static inline void start(size_t limit) {
  pool = new_pool(provider = kind_provider(), .limit = limit);
  first = new_stream();
  second = new_stream();
}

static inline void end(void) {
  drain(first);
  drain(second);
  CHECK_OK(pool_destroy(pool));
  CHECK_OK(kind_destroy(provider));
  CHECK_OK(kind_clean_up());
}

static inline char *allocate_on(stream_t *stream, size_t size) {
  return BLOCK(pool_malloc_async(pool, size, stream->handle));
}

#endif
