// What pool_arrow.py calls through ctypes.
#include "memory_pool.hpp"

// Null on failure, with the reason in exception_get_what. It is never destroyed, since pyarrow's
// buffers do not keep their pool alive.
extern "C" arrow::MemoryPool *create_arrow_pool(size_t limit) {
  std::error_code failure;
  libpool::pool pool({"arrow", limit}, failure);
  return failure ? nullptr : new (std::nothrow) LibpoolMemoryPool(std::move(pool));
}
