// An arrow::MemoryPool on a pool of libpool's. Copy this file, and link with -larrow -lpool.
//
//   LibpoolMemoryPool memory(libpool::pool({"arrow", /* limit */ 1 << 30}));
//   arrow::Int64Builder numbers(&memory);
#pragma once

#include <arrow/memory_pool.h>
#include <arrow/status.h>

#include <atomic>
#include <pool.hpp>

// It is thread-safe, and must outlive its buffers. The CPU must be able to touch the pool's memory.
class LibpoolMemoryPool final : public arrow::MemoryPool {
 public:
  explicit LibpoolMemoryPool(libpool::pool pool) : pool_(std::move(pool)) {}

  using MemoryPool::Allocate;
  using MemoryPool::Free;
  using MemoryPool::Reallocate;

  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t **out) override {
    if (size < 0) return arrow::Status::Invalid("negative size: ", size);
    void *block = pool_aligned_malloc(pool_.get(), size, alignment);
    if (!block) return LastFailure();
    *out = static_cast<uint8_t *>(block);
    CountAllocation(size);
    return arrow::Status::OK();
  }

  arrow::Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment,
                           uint8_t **buffer) override {
    if (new_size < 0) return arrow::Status::Invalid("negative size: ", new_size);
    void *block = pool_aligned_realloc(pool_.get(), *buffer, new_size, alignment);
    if (!block) return LastFailure();
    *buffer = static_cast<uint8_t *>(block);
    // As in Arrow's own pools, only growth is an allocation.
    if (new_size > old_size) {
      CountAllocation(new_size - old_size);
    } else {
      live_ -= old_size - new_size;
    }
    return arrow::Status::OK();
  }

  // Arrow cannot be told of a failure here, but exception_set_handler's handler hears of it.
  void Free(uint8_t *buffer, int64_t size, int64_t /* alignment */) override {
    pool_result_t result = pool_free(pool_.get(), buffer);
    if (result != POOL_ERROR_INVALID_POINTER && result != POOL_ERROR_DOUBLE_FREE) live_ -= size;
  }

  void ReleaseUnused() override { pool_trim(pool_.get(), 0); }
  void PrintStats() override { pool_write_report(pool_.get(), POOL_REPORT_TABLE, stderr); }

  // These count the bytes that were asked for. The pool's own statistics count whole blocks, and
  // its peak is of what it has reserved.
  int64_t bytes_allocated() const override { return live_; }
  int64_t max_memory() const override { return peak_; }
  int64_t total_bytes_allocated() const override { return total_; }
  int64_t num_allocations() const override { return calls_; }
  std::string backend_name() const override { return "libpool"; }

  libpool::pool_ref pool() const { return pool_; }

 private:
  void CountAllocation(int64_t size) {
    int64_t live = live_ += size, peak = peak_;
    while (peak < live && !peak_.compare_exchange_weak(peak, live)) {
    }
    total_ += size;
    calls_++;
  }

  static arrow::Status LastFailure() {
    switch (exception_get_code()) {
      case POOL_ERROR_OUT_OF_MEMORY:
      case POOL_ERROR_LIMIT_EXCEEDED: return arrow::Status::OutOfMemory(exception_get_what());
      case POOL_ERROR_PROVIDER_SPECIFIC: return arrow::Status::IOError(exception_get_what());
      default: return arrow::Status::Invalid(exception_get_what());
    }
  }

  libpool::pool pool_;
  std::atomic<int64_t> live_{0}, peak_{0}, total_{0}, calls_{0};
};
