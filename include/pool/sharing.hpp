// Blocks as descriptors: for drivers, and for other processes.
// Part of pool.hpp, which is the one to include.

#ifndef POOL_SHARING_HPP
#define POOL_SHARING_HPP

#include "failures.hpp"

#pragma GCC visibility push(default)

namespace libpool {
inline namespace POOL_HPP_NAMESPACE {

namespace detail {

// Not from unistd.h, whose many global names could clash with a program's own.
int close_descriptor(int fd) __asm__("close");

}  // namespace detail

// Where a byte is in a file or a dma-buf. The descriptor is borrowed while its block is live.
struct descriptor_offset {
  int fd = -1;
  std::uint64_t offset = 0;
};

inline descriptor_offset descriptor_of(const void *address, error_sink sink = {}) {
  descriptor_offset found;
  check(pool_get_descriptor(address, &found.fd, &found.offset), sink);
  return found;
}

// A handle alone, for a receiver that has a block of the same chunk open.
inline pool_handle_t export_handle(const void *block, error_sink sink = {}) {
  pool_handle_t handle{};
  check(pool_export_block(block, nullptr, &handle), sink);
  return handle;
}

// What another process needs to open a block. It owns the descriptor, and not the block.
class exported_block {
 public:
  exported_block() noexcept = default;
  explicit exported_block(const void *block, error_sink sink = {}) {
    check(pool_export_block(block, &fd_, &handle_), sink);
  }

  exported_block(exported_block &&other) noexcept : fd_(other.release()), handle_(other.handle_) {}
  exported_block &operator=(exported_block other) noexcept {
    std::swap(fd_, other.fd_);
    handle_ = other.handle_;
    return *this;
  }
  ~exported_block() { close(); }

  explicit operator bool() const noexcept { return fd_ != -1; }
  int fd() const noexcept { return fd_; }
  const pool_handle_t &handle() const noexcept { return handle_; }

  // Makes the descriptor the caller's to close.
  [[nodiscard]] int release() noexcept { return std::exchange(fd_, -1); }
  void close() noexcept {
    if (fd_ != -1) detail::close_descriptor(release());
  }

 private:
  int fd_ = -1;
  pool_handle_t handle_{};
};

// Another process's block, mapped here.
class opened_block {
 public:
  opened_block() noexcept = default;
  // fd stays the caller's, who may close it at once. flags may be POOL_OPEN_READ_ONLY.
  opened_block(int fd, const pool_handle_t &handle, std::uint64_t flags = 0, error_sink sink = {})
      : opened_block(fd, &handle, sizeof handle, flags, sink) {}
  // From as much of a handle as arrived.
  opened_block(int fd, const void *handle, std::size_t handle_size, std::uint64_t flags = 0,
               error_sink sink = {}) {
    check(pool_open_block(fd, handle, handle_size, flags, &block_, &size_), sink);
  }

  opened_block(opened_block &&other) noexcept
      : block_(std::exchange(other.block_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  opened_block &operator=(opened_block other) noexcept {
    std::swap(block_, other.block_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~opened_block() { pool_close_block(block_); }

  explicit operator bool() const noexcept { return block_; }
  void *get() const noexcept { return block_; }
  // The usable size, which may be more than the exporter asked for.
  std::size_t size() const noexcept { return size_; }

  // Makes the block the caller's to pass to pool_close_block.
  [[nodiscard]] void *release() noexcept {
    size_ = 0;
    return std::exchange(block_, nullptr);
  }
  // It is closed even if this fails.
  void close(error_sink sink = {}) { check(pool_close_block(release()), sink); }

 private:
  void *block_ = nullptr;
  std::size_t size_ = 0;
};

// Lets the CPU touch the dma-buf that holds an address, and on other host memory does nothing. The
// block must outlive it.
class cpu_access {
 public:
  cpu_access() noexcept = default;
  // access is POOL_ACCESS_READ, POOL_ACCESS_WRITE or both.
  cpu_access(const void *address, std::uint32_t access, error_sink sink = {})
      : address_(check(pool_begin_cpu_access(address, access), sink) ? address : nullptr),
        access_(access) {}

  cpu_access(cpu_access &&other) noexcept
      : address_(std::exchange(other.address_, nullptr)), access_(other.access_) {}
  cpu_access &operator=(cpu_access other) noexcept {
    std::swap(address_, other.address_);
    std::swap(access_, other.access_);
    return *this;
  }
  ~cpu_access() {
    if (address_) pool_end_cpu_access(address_, access_);
  }

  explicit operator bool() const noexcept { return address_; }
  void end(error_sink sink = {}) {
    if (address_) check(pool_end_cpu_access(std::exchange(address_, nullptr), access_), sink);
  }

 private:
  const void *address_ = nullptr;
  std::uint32_t access_ = 0;
};

}  // inline namespace
}  // namespace libpool

#pragma GCC visibility pop

#endif  // POOL_SHARING_HPP
