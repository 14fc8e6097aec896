// The weight cache.
// Part of pool.hpp, which is the one to include.

#ifndef POOL_WEIGHTS_HPP
#define POOL_WEIGHTS_HPP

#include "models.hpp"
#include "providers.hpp"

#pragma GCC visibility push(default)

namespace libpool {
inline namespace POOL_HPP_NAMESPACE {

// Holds slices of weights, and releases them on any thread. It may outlive its cache.
class lease {
 public:
  lease() noexcept = default;
  lease(lease &&other) noexcept { swap(other); }
  lease &operator=(lease other) noexcept {
    swap(other);
    return *this;
  }
  ~lease() {
    if (handle_) pool_lease_release(handle_);
  }

  pool_lease_t *get() const noexcept { return handle_; }
  explicit operator bool() const noexcept { return handle_; }
  // How many slices it holds.
  std::size_t size() const noexcept { return handle_ ? count_ : 0; }

  // Where a slice is, or null if there is no such slice.
  template <class T = void>
  const T *data(std::size_t index = 0) const & noexcept {
    return static_cast<const T *>(index >= size() ? nullptr : many_ ? many_[index] : few_[index]);
  }
  // It could be evicted from the semicolon on. Keep the lease in a variable.
  template <class T = void>
  const T *data(std::size_t index = 0) const && = delete;

  void release(error_sink sink = {}) {
    if (handle_) check(pool_lease_release(std::exchange(handle_, nullptr)), sink);
  }
  // Its slices stay for the work that is now queued on stream. If that fails, it is still held.
  void release_async(void *stream, error_sink sink = {}) {
    if (handle_ && check(pool_lease_release_async(handle_, stream), sink)) handle_ = nullptr;
  }

 private:
  friend class weights;

  void swap(lease &other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(count_, other.count_);
    std::swap(few_, other.few_);
    std::swap(many_, other.many_);
  }

  pool_lease_t *handle_ = nullptr;
  std::size_t count_ = 0;
  // Enough for one token's experts, so that such a hit allocates nothing.
  const void *few_[24] = {};
  std::unique_ptr<const void *[]> many_;
};

class weights;

struct weights_options {
  provider_ref provider = {};
  std::size_t budget = 0;
  std::uint64_t flags = 0;
  const weights *below = nullptr;
  std::size_t alignment = 0;
  std::size_t loader_threads = 0;
};

// Owns a weight cache, which keeps its model, its provider and the cache below it alive.
class weights {
 public:
  weights() noexcept = default;
  explicit weights(model_ref source, const weights_options &options = {}, error_sink sink = {}) {
    if (options.below && !*options.below) {
      detail::access::refuse(sink, errc::invalid_argument, "weights: the cache below is empty");
      return;
    }
    auto c = detail::sized<pool_weights_options_t>();
    c.provider = options.provider.get();
    c.budget = options.budget;
    c.flags = options.flags;
    c.below = options.below ? options.below->get() : nullptr;
    c.alignment = options.alignment;
    c.loader_threads = options.loader_threads;
    check(pool_weights_create(source.get(), &c, &handle_), sink);
  }

  // Takes over a handle from pool.h.
  static weights adopt(pool_weights_t *handle) noexcept {
    weights owner;
    owner.handle_ = handle;
    return owner;
  }

  weights(weights &&other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  weights &operator=(weights other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~weights() {
    if (handle_) pool_weights_destroy(handle_);
  }

  // After errc::invalid_state, as in one of its provider's callbacks, the cache is still there.
  void close(error_sink sink = {}) {
    pool_result_t result = handle_ ? pool_weights_destroy(handle_) : POOL_SUCCESS;
    if (result != POOL_ERROR_INVALID_STATE) handle_ = nullptr;
    check(result, sink);
  }

  pool_weights_t *get() const noexcept { return handle_; }
  explicit operator bool() const noexcept { return handle_; }

  [[nodiscard]] lease acquire(span<const pool_slice_t> slices, error_sink sink = {}) {
    return hold(slices, sink, pool_weights_acquire);
  }
  // The same, but fails with errc::timeout once that time has passed.
  [[nodiscard]] lease acquire_for(span<const pool_slice_t> slices,
                                  std::chrono::duration<double, std::milli> timeout,
                                  error_sink sink = {}) {
    return hold(slices, sink, pool_weights_acquire_timeout, detail::whole_milliseconds(timeout));
  }
  // For a caller that will call again after errc::timeout. So a wait that could never end is
  // errc::limit_exceeded, as in acquire.
  [[nodiscard]] lease acquire_poll(span<const pool_slice_t> slices,
                                   std::chrono::duration<double, std::milli> interval,
                                   error_sink sink = {}) {
    return hold(slices, sink, pool_weights_acquire_poll, detail::whole_milliseconds(interval));
  }

  void prefetch(span<const pool_slice_t> slices, error_sink sink = {}) {
    check(pool_weights_prefetch(handle_, slices.data(), slices.size()), sink);
  }
  void set_budget(std::size_t budget, error_sink sink = {}) {
    check(pool_weights_set_budget(handle_, budget), sink);
  }
  pool_weights_stats_t stats(error_sink sink = {}) const {
    return detail::output_of<pool_weights_stats_t>(sink, pool_weights_get_stats, handle_);
  }

 private:
  template <class Function, class... Args>
  lease hold(span<const pool_slice_t> slices, error_sink sink, Function function, Args... args) {
    lease held;
    held.count_ = slices.size();
    if (held.count_ > std::size(held.few_)) {
      held.many_.reset(new (std::nothrow) const void *[held.count_]);
      if (!detail::got(held.many_, sink)) return held;
    }
    const void **data = held.many_ ? held.many_.get() : held.few_;
    check(function(handle_, slices.data(), held.count_, args..., data, &held.handle_), sink);
    return held;
  }

  pool_weights_t *handle_ = nullptr;
};

}  // inline namespace
}  // namespace libpool

#pragma GCC visibility pop

#endif  // POOL_WEIGHTS_HPP
