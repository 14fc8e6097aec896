// A class as a provider: a device with 64 MiB that the CPU cannot touch.
#include <sys/mman.h>

#include <cstdio>
#include <pool.hpp>

class device {
 public:
  static constexpr int is_full = 2;

  void *alloc(size_t size, size_t /* alignment, only a wish */) {
    std::lock_guard<std::mutex> lock(mutex_);
    if (size > available_) {
      throw libpool::fault(libpool::errc::out_of_memory, "the device is full", is_full);
    }
    void *memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::system_category(), "mmap");
    available_ -= size;
    return memory;
  }

  void free(void *memory, size_t size) {
    std::lock_guard<std::mutex> lock(mutex_);
    munmap(memory, size);
    available_ += size;
  }

 private:
  std::mutex mutex_;
  size_t available_ = 64 << 20;
};

int main() {
  libpool::custom_options options;
  options.name = "npu0";
  options.min_alignment = 256;
  libpool::pool pool(libpool::provider::custom(std::make_unique<device>(), options));

  auto weights = libpool::allocate_unique_bytes(pool, 40 << 20);
  try {
    auto too_much = libpool::allocate_unique_bytes(pool, 40 << 20);
  } catch (const libpool::error &failure) {
    std::puts(failure.what());
    return failure.native_code().value() == device::is_full ? 0 : 1;
  }
  return 1;
}
