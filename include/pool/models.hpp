// A model's tensors and metadata.
// Part of pool.hpp, which is the one to include.

#ifndef POOL_MODELS_HPP
#define POOL_MODELS_HPP

#include "providers.hpp"

#pragma GCC visibility push(default)

namespace libpool {
inline namespace POOL_HPP_NAMESPACE {

// A value in a model's metadata, or an item of an array. It is good until the model is closed.
class metadata_value {
 public:
  metadata_value() noexcept = default;

  const pool_metadata_t &get() const noexcept { return value_; }
  explicit operator bool() const noexcept { return model_; }
  // Empty for an item.
  std::string_view key() const noexcept { return {value_.key, value_.key_size}; }
  // One of the POOL_METADATA_ values.
  std::uint32_t type() const noexcept { return value_.type; }

  // As a std::string_view, a bool, an integer that can hold it, or a floating-point number, which
  // an integer can be too. Anything else is errc::invalid_argument.
  template <class T>
  T as(error_sink sink = {}) const {
    if constexpr (std::is_same_v<T, std::string_view>) {
      if (is(POOL_METADATA_STRING)) return {value_.string, value_.string_size};
    } else if constexpr (std::is_same_v<T, bool>) {
      if (is(POOL_METADATA_BOOL)) return value_.as_uint != 0;
    } else if constexpr (std::is_floating_point_v<T>) {
      if (is_float() || is_integer()) return static_cast<T>(value_.as_double);
    } else {
      static_assert(std::is_integral_v<T>, "metadata is a std::string_view, a bool or a number");
      using limits = std::numeric_limits<T>;
      if (is_integer() && value_.as_int >= static_cast<std::int64_t>(limits::min()) &&
          value_.as_uint <= static_cast<std::uint64_t>(limits::max())) {
        return value_.as_int < 0 ? static_cast<T>(value_.as_int) : static_cast<T>(value_.as_uint);
      }
    }
    refuse(sink, "is of another type, or does not fit");
    return {};
  }

  // An array's items. 0 for any other value.
  std::size_t size() const noexcept { return value_.item_count; }
  metadata_value at(std::size_t index, error_sink sink = {}) const {
    if (is(POOL_METADATA_ARRAY)) {
      return read(sink, pool_model_get_metadata_item, model_, value_.array, index);
    }
    refuse(sink, "is not an array");
    return {};
  }

 private:
  friend class model_ref;

  template <class Function, class... Args>
  static metadata_value read(error_sink sink, Function function, const pool_model_t *from,
                             Args... args) {
    metadata_value found;
    found.value_.struct_size = sizeof found.value_;
    if (check(function(from, args..., &found.value_), sink)) found.model_ = from;
    return found;
  }

  bool is(std::uint32_t wanted) const noexcept { return model_ && value_.type == wanted; }
  bool is_float() const noexcept { return is(POOL_METADATA_FLOAT32) || is(POOL_METADATA_FLOAT64); }
  bool is_integer() const noexcept {
    return model_ && !is_float() && !is(POOL_METADATA_BOOL) && !is(POOL_METADATA_STRING) &&
           !is(POOL_METADATA_ARRAY);
  }

  void refuse(error_sink sink, const char *flaw) const {
    char message[256];
    std::snprintf(message, sizeof message, "libpool::metadata_value: %.150s %s",
                  value_.key ? value_.key : "the value", flaw);
    detail::access::refuse(sink, errc::invalid_argument, message);
  }

  const pool_model_t *model_ = nullptr;
  pool_metadata_t value_{};
};

// A whole tensor, or rows of it. It borrows the name.
inline pool_slice_t slice(c_string tensor, std::uint64_t first_row = 0,
                          std::uint64_t row_count = 0) noexcept {
  return {tensor.c_str(), first_row, row_count};
}

struct read_options {
  provider_ref provider = {};
  std::size_t loader_threads = 0;
  // It runs on the caller's thread. If it returns false or throws, the read is errc::callback.
  std::function<bool(std::uint64_t bytes_read)> progress = {};
};

// A model, borrowed. What it gives is good until the model is closed.
class model_ref : public detail::ref<pool_model_t> {
 public:
  model_ref(pool_model_t *handle = nullptr) noexcept : ref(handle) {}

  pool_model_info_t info(error_sink sink = {}) const {
    return detail::output_of<pool_model_info_t>(sink, pool_model_get_info, handle_);
  }
  // In order of name.
  pool_tensor_info_t tensor(std::size_t index, error_sink sink = {}) const {
    return detail::output_of<pool_tensor_info_t>(sink, pool_model_get_tensor, handle_, index);
  }
  pool_tensor_info_t find_tensor(c_string name, error_sink sink = {}) const {
    return detail::output_of<pool_tensor_info_t>(sink, pool_model_find_tensor, handle_,
                                                 name.c_str());
  }
  // In order of key.
  metadata_value metadata(std::size_t index, error_sink sink = {}) const {
    return metadata_value::read(sink, pool_model_get_metadata, handle_, index);
  }
  metadata_value find_metadata(c_string key, error_sink sink = {}) const {
    return metadata_value::read(sink, pool_model_find_metadata, handle_, key.c_str());
  }

  // Reads each slice to data[i], which must have room for it.
  void read(span<const pool_slice_t> slices, span<void *const> data,
            const read_options &options = {}, error_sink sink = {}) const {
    if (slices.size() != data.size()) {
      detail::access::refuse(sink, errc::invalid_argument,
                             "model::read: there must be one address for each slice");
      return;
    }
    reading context{options, {}, {}};
    auto c = detail::sized<pool_read_options_t>();
    c.provider = options.provider.get();
    c.loader_threads = options.loader_threads;
    c.progress = options.progress ? reading::report : nullptr;
    c.context = &context;
    pool_result_t result = pool_model_read(handle_, slices.data(), slices.size(), data.data(), &c);
    if (context.thrown) {
      detail::access::pass_on(sink, "libpool::model::read", context.thrown, context.cause);
    } else {
      check(result, sink);
    }
  }

 private:
  struct reading {
    const read_options &options;
    fault thrown;
    std::exception_ptr cause;

    static bool report(void *context, std::uint64_t bytes_read) noexcept {
      reading &self = *static_cast<reading *>(context);
      bool goes_on = false;
      auto ask = [&](fault &) { goes_on = self.options.progress(bytes_read); };
      if (!self.thrown) self.thrown = detail::contain(ask, &self.cause);
      return goes_on;
    }
  };
};

struct model_options {
  std::uint64_t flags = 0;
};

// Owns a model.
class model : public model_ref {
 public:
  model() noexcept = default;
  // From a file, a shard, an index or a folder.
  explicit model(c_string path, model_options options = {}, error_sink sink = {}) {
    auto c = detail::sized<pool_model_options_t>();
    c.flags = options.flags;
    check(pool_model_open(path.c_str(), &c, &handle_), sink);
  }

  // Takes over a handle from pool.h.
  static model adopt(pool_model_t *handle) noexcept {
    model owner;
    owner.handle_ = handle;
    return owner;
  }

  model(model &&other) noexcept : model_ref(std::exchange(other.handle_, nullptr)) {}
  model &operator=(model other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~model() {
    if (handle_) pool_model_close(handle_);
  }

  void close(error_sink sink = {}) {
    if (handle_) check(pool_model_close(std::exchange(handle_, nullptr)), sink);
  }
};

}  // namespace POOL_HPP_NAMESPACE
}  // namespace libpool

#pragma GCC visibility pop

#endif  // POOL_MODELS_HPP
