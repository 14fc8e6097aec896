// libpool for C++17 and later: owners, allocators and exceptions over pool.h, which says what each
// call and option does. Link with -lpool.
//
//   libpool::pool pool;
//   std::pmr::vector<int> numbers(pool.resource());
//   auto widget = libpool::allocate_unique<Widget>(pool, 1, 2);
//
// Conventions
// - A call that can fail ends in an error_sink. Leave it out, and a failure throws. Pass a
//   std::error_code or a libpool::error, and a failure is stored there, and the result is empty.
// - Without exceptions, a failure that has no sink prints its message and aborts.
// - Owners move and do not copy. A _ref is the same object, borrowed. get() gives the C handle.
// - A destructor cannot report a failure, except to exception_set_handler's handler. close() can.
// - What a callback throws never passes through the library.
// - Namespace detail, and the name of the inline namespace, may change. The rest only grows.

#ifndef POOL_HPP
#define POOL_HPP

#if __cplusplus < 201703L
#error "pool.hpp needs C++17 or later"
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

#include "pool.h"

// The category and the exceptions must be the same ones in every shared library of a program.
#pragma GCC visibility push(default)

namespace libpool {

// ---- Codes

// The POOL_ERROR_ codes, with the same values.
enum class errc : pool_result_t {
  invalid_argument = POOL_ERROR_INVALID_ARGUMENT,
  invalid_alignment = POOL_ERROR_INVALID_ALIGNMENT,
  out_of_memory = POOL_ERROR_OUT_OF_MEMORY,
  provider_specific = POOL_ERROR_PROVIDER_SPECIFIC,
  limit_exceeded = POOL_ERROR_LIMIT_EXCEEDED,
  not_supported = POOL_ERROR_NOT_SUPPORTED,
  invalid_pointer = POOL_ERROR_INVALID_POINTER,
  double_free = POOL_ERROR_DOUBLE_FREE,
  invalid_state = POOL_ERROR_INVALID_STATE,
  io = POOL_ERROR_IO,
  invalid_format = POOL_ERROR_INVALID_FORMAT,
  callback = POOL_ERROR_CALLBACK,
  panic = POOL_ERROR_PANIC,
  timeout = POOL_ERROR_TIMEOUT,
  // Only for a provider's fault: all its memory is dead. Callers get provider_specific.
  fatal = PROVIDER_ERROR_FATAL,
};

// The category of errc. A code also compares equal to the std::errc that means the same, if any.
inline const std::error_category &category() noexcept {
  struct codes final : std::error_category {
    const char *name() const noexcept override { return "libpool"; }
    std::string message(int code) const override { return pool_result_name(code); }
    std::error_condition default_error_condition(int code) const noexcept override {
      switch (code) {
        case POOL_ERROR_INVALID_ARGUMENT:
        case POOL_ERROR_INVALID_ALIGNMENT:
        case POOL_ERROR_INVALID_POINTER:
        case POOL_ERROR_DOUBLE_FREE: return std::errc::invalid_argument;
        case POOL_ERROR_OUT_OF_MEMORY:
        case POOL_ERROR_LIMIT_EXCEEDED: return std::errc::not_enough_memory;
        case POOL_ERROR_NOT_SUPPORTED: return std::errc::not_supported;
        case POOL_ERROR_IO: return std::errc::io_error;
        case POOL_ERROR_TIMEOUT: return std::errc::timed_out;
        default: return {code, *this};
      }
    }
  };
  // Never destroyed, so that codes still work in the destructors of statics.
  alignas(codes) static std::byte storage[sizeof(codes)];
  static const codes *instance = ::new (storage) codes;
  return *instance;
}

// The category of native codes that are not errnos, such as a driver's.
inline const std::error_category &native_category() noexcept {
  struct codes final : std::error_category {
    const char *name() const noexcept override { return "libpool native"; }
    std::string message(int code) const override { return "native code " + std::to_string(code); }
  };
  alignas(codes) static std::byte storage[sizeof(codes)];
  static const codes *instance = ::new (storage) codes;
  return *instance;
}

inline std::error_code make_error_code(errc code) noexcept {
  return {static_cast<int>(code), category()};
}

}  // namespace libpool

template <>
struct std::is_error_code_enum<libpool::errc> : std::true_type {};

namespace libpool {

// Two names, so that a program with both kinds of file never links one kind's code to the other's.
#ifdef __cpp_exceptions
inline namespace v1 {
#else
inline namespace v1_no_exceptions {
#endif

namespace detail {

struct access;

// A shared owner of a T. Unlike a std::shared_ptr, it is made without throwing, and may be empty.
template <class T>
class counted {
 public:
  counted() noexcept = default;
  counted(const counted &other) noexcept : node_(other.node_) {
    if (node_) node_->owners.fetch_add(1, std::memory_order_relaxed);
  }
  counted(counted &&other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  counted &operator=(counted other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  // Out of line, where gcc does not mistake the count for a use after free.
  [[gnu::noinline]] ~counted() {
    if (node_ && node_->owners.fetch_sub(1, std::memory_order_acq_rel) == 1) delete node_;
  }

  static counted make() noexcept {
    counted made;
    made.node_ = new (std::nothrow) node();
    return made;
  }
  explicit operator bool() const noexcept { return node_; }
  T *get() const noexcept { return node_; }
  T *operator->() const noexcept { return node_; }

 private:
  struct node : T {
    std::atomic<std::size_t> owners{1};
  };
  node *node_ = nullptr;
};

// Copies as much as fits.
template <std::size_t N>
void append(char (&to)[N], const char *text) noexcept {
  std::size_t end = std::strlen(to);
  while (text && *text && end < N - 1) to[end++] = *text++;
  to[end] = '\0';
}

// A size that overflows becomes one that the library refuses.
constexpr std::size_t array_size(std::size_t count, std::size_t size) noexcept {
  return count > SIZE_MAX / size ? SIZE_MAX : count * size;
}

template <class Struct>
Struct sized() noexcept {
  Struct blank{};
  blank.struct_size = sizeof blank;
  return blank;
}

// What is common to the borrowed handles.
template <class Handle>
class ref {
 public:
  Handle *get() const noexcept { return handle_; }
  explicit operator bool() const noexcept { return handle_; }
  friend bool operator==(const ref &a, const ref &b) noexcept { return a.handle_ == b.handle_; }
  friend bool operator!=(const ref &a, const ref &b) noexcept { return a.handle_ != b.handle_; }

 protected:
  explicit ref(Handle *handle) noexcept : handle_(handle) {}
  Handle *handle_;
};

}  // namespace detail

// ---- Arguments

// A C string, a std::string or a std::filesystem::path, borrowed for one call.
class c_string {
 public:
  c_string(const char *text) noexcept : text_(text) {}
  template <class Text, class = decltype(std::declval<const Text &>().c_str())>
  c_string(const Text &text) noexcept : text_(text.c_str()) {}
  const char *c_str() const noexcept { return text_; }

 private:
  const char *text_;
};

// Borrowed elements, as in a std::span, which it converts to. A list in braces lasts for one call.
template <class T>
class span {
 public:
  span() noexcept = default;
  span(T *data, std::size_t size) noexcept : data_(data), size_(size) {}
  span(std::initializer_list<std::remove_const_t<T>> list) noexcept
      : span(list.begin(), list.size()) {}
  template <class Range,
            class Element = std::remove_pointer_t<decltype(std::data(std::declval<Range &>()))>,
            class = std::enable_if_t<std::is_convertible_v<Element (*)[], T (*)[]>>>
  span(Range &&range) noexcept : span(std::data(range), std::size(range)) {}

  T *data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T *begin() const noexcept { return data_; }
  T *end() const noexcept { return data_ + size_; }
  T &operator[](std::size_t index) const noexcept { return data_[index]; }

 private:
  T *data_ = nullptr;
  std::size_t size_ = 0;
};

// ---- Failures

// A failure by value, or none. It copies without throwing, and is good on any thread at any time.
// Every exception from this header is one, so `catch (const libpool::error &)` catches them all.
class error {
 public:
  error() noexcept = default;

  // This thread's latest failure, as after a call to pool.h.
  static error last() noexcept;

  explicit operator bool() const noexcept { return code_ != POOL_SUCCESS; }
  std::error_code code() const noexcept { return {code_, category()}; }

  // The message. If the heap was exhausted too, this is its start, and the other texts are "".
  const char *what() const noexcept { return texts_ ? texts_->what : brief_; }
  // A line for each frame of the stack at the failure, or "" if none was captured.
  std::string_view backtrace() const noexcept {
    return texts_ && texts_->backtrace ? texts_->backtrace.get() : "";
  }

  // The code of the system call, provider or callback behind it, or 0. An errno compares equal to
  // its std::errc. Any other number is in native_category(), and equals none.
  std::error_code native_code() const noexcept {
    return {native_code_, native_is_errno_ ? std::generic_category() : native_category()};
  }
  // The provider's own words, or "".
  const char *native_message() const noexcept { return texts_ ? texts_->native : ""; }

  // The pool, and the provider that failed, or null. They are to compare: either may be gone.
  pool_t *pool() const noexcept { return pool_; }
  provider_t *provider() const noexcept { return provider_; }
  // The index of the pipeline's stage, or SIZE_MAX.
  std::size_t stage() const noexcept { return stage_; }
  // What a pipeline's callback threw, for std::rethrow_exception, or null.
  std::exception_ptr cause() const noexcept { return cause_; }

 private:
  friend detail::access;

  struct texts {
    char what[sizeof(exception_info_t::what) + 512];
    char native[512];
    std::unique_ptr<char[]> backtrace;
  };

  error(pool_result_t code, std::int32_t native_code,
        std::initializer_list<const char *> message) noexcept
      : code_(code), native_code_(native_code), texts_(detail::counted<texts>::make()) {
    // The C API tells an errno from a driver's code only by this mark in the message.
    char mark[24];
    std::snprintf(mark, sizeof mark, "(errno %d)", native_code);
    for (const char *piece : message) {
      native_is_errno_ = native_is_errno_ || std::strstr(piece, mark);
      texts_ ? detail::append(texts_->what, piece) : detail::append(brief_, piece);
    }
  }

  pool_result_t code_ = POOL_SUCCESS;
  std::int32_t native_code_ = 0;
  pool_t *pool_ = nullptr;
  provider_t *provider_ = nullptr;
  std::size_t stage_ = SIZE_MAX;
  std::exception_ptr cause_;
  detail::counted<texts> texts_;
  bool native_is_errno_ = false;
  // Short enough for the reserve that a C++ runtime throws from when the heap is exhausted.
  // libc++'s is 512 bytes, which a thread's first throw can split in two.
  char brief_[103] = "";
};

// Thrown when a call that allocates fails for any reason, or any call runs out of memory.
class bad_alloc : public std::bad_alloc, public error {
 public:
  explicit bad_alloc(const error &failure) noexcept : error(failure) {}
  const char *what() const noexcept override { return error::what(); }
};

// Thrown for every other failure.
class system_error : public std::system_error, public error {
 public:
  explicit system_error(const error &failure) : std::system_error(failure.code()), error(failure) {}
  const char *what() const noexcept override { return error::what(); }
  using std::system_error::code;
};

// Where a call's failure goes. What is passed is cleared first.
class error_sink {
 public:
  // To an exception.
  error_sink() noexcept = default;
  // The code alone, which costs nothing more than in C.
  error_sink(std::error_code &code) noexcept : code_(&code) { code.clear(); }
  // All that the exception would have held.
  error_sink(error &failure) noexcept : error_(&failure) {
    if (failure) failure = {};
  }

 private:
  friend detail::access;
  std::error_code *code_ = nullptr;
  error *error_ = nullptr;
};

// Why a provider or a stage of one's own failed. Throw it, or assign it to a last parameter of
// type `fault &`, which each of those callbacks may have.
class fault : public std::exception {
 public:
  fault() noexcept = default;
  // A provider's code is out_of_memory, provider_specific or fatal; its purge declines with
  // not_supported. The message is cut to 251 bytes.
  fault(errc code, c_string message, std::int32_t native_code = 0) noexcept
      : code_(static_cast<pool_result_t>(code)) {
    native_.code = native_code;
    detail::append(native_.message, message.c_str());
  }
  // The same, for a native code that is an errno.
  fault(errc code, c_string message, std::errc native_code) noexcept
      : fault(code, message, static_cast<std::int32_t>(native_code)) {
    char mark[24];
    std::snprintf(mark, sizeof mark, " (errno %d)", native_.code);
    if (std::strstr(native_.message, mark)) return;
    native_.message[sizeof native_.message - 1 - std::strlen(mark)] = '\0';
    detail::append(native_.message, mark);
  }

  explicit operator bool() const noexcept { return code_ != POOL_SUCCESS; }
  const char *what() const noexcept override { return native_.message; }

 private:
  friend detail::access;
  pool_result_t code_ = POOL_SUCCESS;
  pool_native_error_t native_{};
};

namespace detail {

// What a pressure callback threw, on its way to the allocation's caller. It has no destructor,
// since registering one for a thread takes memory.
struct pressure_note {
  pool_t *pool;
  pool_result_t reason;
  char message[sizeof(pool_native_error_t::message)];
};
inline thread_local pressure_note thrown_under_pressure;

// Everything that reaches into the classes above.
struct access {
  // Reports this thread's latest failure.
  [[gnu::cold, gnu::noinline]] static void fail(error_sink sink, bool was_allocating = false,
                                                const std::exception_ptr *cause = nullptr) {
    if (sink.code_) {
      *sink.code_ = {exception_get_code(), category()};
      thrown_under_pressure.pool = nullptr;
      return;
    }
    error failure = error::last();
    if (cause) failure.cause_ = *cause;
    report(sink, failure, was_allocating);
  }

  // Reports a failure that is this header's own.
  [[gnu::cold, gnu::noinline]] static void refuse(error_sink sink, errc code, const char *message) {
    report(sink, error(static_cast<pool_result_t>(code), 0, {message}), false);
  }

  // Reports what a progress callback threw.
  [[gnu::cold, gnu::noinline]] static void pass_on(error_sink sink, const fault &why,
                                                   const std::exception_ptr &cause) {
    error failure(POOL_ERROR_CALLBACK, why.native_.code,
                  {"libpool::pipeline: the progress callback threw: ", why.what()});
    failure.cause_ = cause;
    report(sink, failure, false);
  }

  static void report(error_sink sink, const error &failure, bool was_allocating) {
    if (sink.code_) {
      *sink.code_ = failure.code();
    } else if (sink.error_) {
      *sink.error_ = failure;
    } else {
      raise(failure, was_allocating);
    }
  }

#ifdef __cpp_exceptions
  static bool is_for_want_of_memory(const error &failure) noexcept {
    try {
      if (failure.cause_) std::rethrow_exception(failure.cause_);
    } catch (const std::bad_alloc &) {
      return true;
    } catch (...) {
    }
    return failure.code_ == POOL_ERROR_OUT_OF_MEMORY;
  }
#endif

  [[noreturn]] static void raise(const error &failure, [[maybe_unused]] bool was_allocating) {
#ifdef __cpp_exceptions
    // Nothing is thrown from a handler, since libc++'s reserve has no room for two exceptions.
    try {
      if (!was_allocating && !is_for_want_of_memory(failure)) {
        system_error made(failure);
        throw made;
      }
    } catch (const std::bad_alloc &) {
      // There was no memory to make a std::system_error.
    }
    throw bad_alloc(failure);
#else
    std::fprintf(stderr, "libpool: %s\n%s\n", failure.what(), failure.backtrace().data());
    std::abort();
#endif
  }

  // Hands a callback's outcome to the library.
  static pool_result_t deliver(const fault &why, pool_native_error_t *native) noexcept {
    if (why) *native = why.native_;
    return why.code_;
  }
};

#ifdef __cpp_exceptions
inline fault fault_of(errc code, const char *message, std::error_code native) noexcept {
  if (native.category() == std::generic_category() || native.category() == std::system_category()) {
    return {code, message, static_cast<std::errc>(native.value())};
  }
  return {code, message, native.value()};
}

// Describes the exception that is being handled.
inline fault current_fault() noexcept {
  auto kind = [](std::error_code code) {
    return code == std::errc::not_enough_memory ? errc::out_of_memory : errc::provider_specific;
  };
  try {
    throw;
  } catch (const fault &thrown) {
    return thrown ? thrown : fault(errc::provider_specific, "an empty fault");
  } catch (const error &thrown) {
    return fault_of(kind(thrown.code()), thrown.what(), thrown.native_code());
  } catch (const std::bad_alloc &thrown) {
    return {errc::out_of_memory, thrown.what()};
  } catch (const std::system_error &thrown) {
    return fault_of(kind(thrown.code()), thrown.what(), thrown.code());
  } catch (const std::exception &thrown) {
    return {errc::provider_specific, thrown.what()};
  } catch (const char *thrown) {
    return {errc::provider_specific, thrown};
  } catch (const std::string &thrown) {
    return {errc::provider_specific, thrown};
  } catch (...) {
    return {errc::provider_specific, "an exception that is not a std::exception"};
  }
}
#endif

// Runs the user's code, and stops what it throws.
template <class Body>
fault contain(Body body, [[maybe_unused]] std::exception_ptr *cause = nullptr) noexcept {
  fault why;
#ifdef __cpp_exceptions
  try {
    body(why);
  } catch (...) {
    if (cause) *cause = std::current_exception();
    return current_fault();
  }
#else
  body(why);
#endif
  return why;
}

template <class Callback, class... Args>
constexpr bool takes =
    std::is_invocable_v<Callback, Args..., fault &> || std::is_invocable_v<Callback, Args...>;

// Calls back, with `why` if the callback wants it.
template <class Callback, class... Args>
decltype(auto) call(Callback &callback, [[maybe_unused]] fault &why, Args &&...args) {
  if constexpr (std::is_invocable_v<Callback &, Args..., fault &>) {
    return callback(std::forward<Args>(args)..., why);
  } else {
    return callback(std::forward<Args>(args)...);
  }
}

template <class Callback, class... Args>
void call_void(Callback &callback, fault &why, Args &&...args) {
  static_assert(std::is_void_v<decltype(call(callback, why, std::forward<Args>(args)...))>,
                "this callback must return void; to fail, it throws or sets a libpool::fault");
  call(callback, why, std::forward<Args>(args)...);
}

inline void *allocated(void *block, error_sink sink) {
  if (!block) access::fail(sink, true);
  return block;
}

// Every block is aligned to 16, and pool_malloc is the quicker call.
inline void *allocate(pool_t *pool, std::size_t size, std::size_t alignment, error_sink sink) {
  return allocated(
      alignment <= 16 ? pool_malloc(pool, size) : pool_aligned_malloc(pool, size, alignment), sink);
}

// Whether `new (std::nothrow)` gave anything.
template <class Pointer>
bool got(const Pointer &made, error_sink sink) {
  if (!made) access::refuse(sink, errc::out_of_memory, "operator new has no memory left");
  return static_cast<bool>(made);
}

}  // namespace detail

inline error error::last() noexcept {
  auto info = detail::sized<exception_info_t>();
  exception_get_info(&info);
  if (info.code == POOL_SUCCESS) return {};

  // The note is from this pool's callback or, by way of a provider, from a parent pool's.
  const detail::pressure_note &note = detail::thrown_under_pressure;
  bool threw = note.pool && note.reason == info.code && (note.pool == info.pool || info.provider);
  error failure = threw ? error(info.code, info.native_code,
                                {info.what, " The pressure callback threw: ", note.message})
                        : error(info.code, info.native_code, {info.what});
  detail::thrown_under_pressure.pool = nullptr;
  failure.pool_ = info.pool;
  failure.provider_ = info.provider;
  failure.stage_ = info.stage;
  if (!failure.texts_) return failure;

  const char *native = "";
  if (info.provider) provider_get_last_native_error(nullptr, &native, nullptr);
  detail::append(failure.texts_->native, native);
  if (const char *frames = std::strstr(exception_get_what_with_backtrace(), "\n  #")) {
    failure.texts_->backtrace.reset(new (std::nothrow) char[std::strlen(frames)]);
    if (failure.texts_->backtrace) std::strcpy(failure.texts_->backtrace.get(), frames + 1);
  }
  return failure;
}

// Reports the result of a call to pool.h as this header would. Returns whether it succeeded.
inline bool check(pool_result_t result, error_sink sink = {}) {
  if (result != POOL_SUCCESS) detail::access::fail(sink);
  return result == POOL_SUCCESS;
}

namespace detail {

// Calls a function of pool.h whose last argument is an output, and returns that.
template <class Output, class Function, class... Args>
Output output_of(error_sink sink, Function function, Args... args) {
  Output output{};
  if constexpr (std::is_class_v<Output>) output.struct_size = sizeof output;
  check(function(args..., &output), sink);
  return output;
}

}  // namespace detail

// ---- Providers

class provider;
class pool;
class pool_ref;

// A provider that something else owns. In options, an empty one means the default.
class provider_ref : public detail::ref<provider_t> {
 public:
  provider_ref(provider_t *handle = nullptr) noexcept : ref(handle) {}
  // The provider would be gone at the semicolon. Keep it in a variable.
  template <class Owner, class = std::enable_if_t<std::is_same_v<Owner, provider>>>
  provider_ref &operator=(Owner &&) = delete;

  // Memory straight from the provider, with no pool. An alignment of 0 means its least.
  [[nodiscard]] void *allocate(std::size_t size, std::size_t alignment = 0,
                               error_sink sink = {}) const {
    void *memory = nullptr;
    provider_alloc(handle_, size, alignment, &memory);
    return detail::allocated(memory, sink);
  }
  void deallocate(void *memory, std::size_t size, error_sink sink = {}) const {
    check(provider_free(handle_, memory, size), sink);
  }

  void set_fatal_error(std::int32_t native_code, c_string message, error_sink sink = {}) const {
    check(provider_set_fatal_error(handle_, native_code, message.c_str()), sink);
  }
  // For one from provider::faulty.
  std::size_t faulty_calls(error_sink sink = {}) const {
    return detail::output_of<std::size_t>(sink, provider_get_faulty_calls, handle_);
  }
};

// Each field of these means what it does in pool.h. New ones are added at the end.

struct os_options {
  const char *name = nullptr;
  std::uint64_t flags = 0;
  std::uint32_t numa_policy = PROVIDER_NUMA_DEFAULT;
  std::vector<std::uint32_t> numa_nodes = {};
  std::uint32_t huge_pages = PROVIDER_HUGE_PAGES_AUTO;
  std::size_t huge_page_size = 0;
};

struct fixed_options {
  const char *name = nullptr;
  std::uint64_t flags = 0;
  std::size_t min_alignment = 0;
};

struct file_options {
  const char *name = nullptr;
  std::uint64_t flags = 0;
  std::size_t size = 0;
};

struct dma_options {
  const char *name = nullptr;
  std::uint64_t flags = 0;
  const char *device = nullptr;
};

struct provider_options {
  const char *name = nullptr;
};

struct faulty_options {
  const char *name = nullptr;
  std::uint64_t calls = 0;
  std::size_t fail_at = 0;
  std::size_t fail_count = 0;
  errc result = errc::out_of_memory;
  std::int32_t native_code = 0;
  const char *message = nullptr;
};

// From provider_ops_t. Without PROVIDER_FLAG_HOST_ACCESSIBLE, the CPU is kept off the memory.
struct custom_options {
  const char *name = nullptr;
  std::uint64_t flags = 0;
  std::size_t granularity = 0;
  std::size_t min_alignment = 0;
  std::size_t max_chunk_size = 0;
};

// Owns a provider. Its pools and pipelines keep it alive, so it may be destroyed before them.
class provider : public provider_ref {
 public:
  provider() noexcept = default;
  provider(provider &&other) noexcept : provider_ref(std::exchange(other.handle_, nullptr)) {}
  provider &operator=(provider other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~provider() {
    if (handle_) provider_destroy(handle_);
  }

  // Takes over a handle from pool.h.
  static provider adopt(provider_t *handle) noexcept {
    provider owner;
    owner.handle_ = handle;
    return owner;
  }
  void close(error_sink sink = {}) {
    if (handle_) check(provider_destroy(std::exchange(handle_, nullptr)), sink);
  }

  static provider os(const os_options &options = {}, error_sink sink = {}) {
    auto c = named<provider_os_options_t>(options);
    c.flags = options.flags;
    c.numa_policy = options.numa_policy;
    c.numa_nodes = options.numa_nodes.data();
    c.numa_node_count = options.numa_nodes.size();
    c.huge_pages = options.huge_pages;
    c.huge_page_size = options.huge_page_size;
    return create(sink, provider_create_os, &c);
  }

  static provider fixed(void *memory, std::size_t size, const fixed_options &options = {},
                        error_sink sink = {}) {
    auto c = named<provider_fixed_options_t>(options);
    c.flags = options.flags;
    c.min_alignment = options.min_alignment;
    return create(sink, provider_create_fixed, memory, size, &c);
  }

  static provider file(c_string path, const file_options &options = {}, error_sink sink = {}) {
    auto c = to_c(options);
    return create(sink, provider_create_file, path.c_str(), &c);
  }
  static provider file_fd(int fd, const file_options &options = {}, error_sink sink = {}) {
    auto c = to_c(options);
    return create(sink, provider_create_file_fd, fd, &c);
  }
  // A memfd, if there is no name.
  static provider shared_memory(c_string posix_name = nullptr, const file_options &options = {},
                                error_sink sink = {}) {
    auto c = to_c(options);
    return create(sink, provider_create_shared_memory, posix_name.c_str(), &c);
  }

  static provider dma_heap(const dma_options &options = {}, error_sink sink = {}) {
    auto c = to_c(options);
    return create(sink, provider_create_dma_heap, &c);
  }
  static provider udmabuf(const dma_options &options = {}, error_sink sink = {}) {
    auto c = to_c(options);
    return create(sink, provider_create_udmabuf, &c);
  }
  static provider trix(const dma_options &options = {}, error_sink sink = {}) {
    auto c = to_c(options);
    return create(sink, provider_create_trix, &c);
  }

  static provider fallback(span<const provider_ref> links, const provider_options &options = {},
                           error_sink sink = {}) {
    std::unique_ptr<provider_t *[]> handles(new (std::nothrow) provider_t *[links.size()]);
    if (!detail::got(handles, sink)) return {};
    for (std::size_t i = 0; i < links.size(); i++) handles[i] = links[i].get();
    auto c = named<provider_options_t>(options);
    return create(sink, provider_create_fallback, handles.get(), links.size(), &c);
  }

  // The parent must outlive the pools on this provider.
  static provider from_pool(pool_ref parent, const provider_options &options = {},
                            error_sink sink = {});

  static provider faulty(provider_ref inner, const faulty_options &options = {},
                         error_sink sink = {}) {
    auto c = named<provider_faulty_options_t>(options);
    c.calls = options.calls;
    c.fail_at = options.fail_at;
    c.fail_count = options.fail_count;
    c.result = static_cast<pool_result_t>(options.result);
    c.native_code = options.native_code;
    c.message = options.message;
    return create(sink, provider_create_faulty, inner.get(), &c);
  }

  // A provider made of an object's members, which mean what provider_ops_t's do, and may be called
  // on several threads at once. The last four are optional. Each may end in a `fault &`.
  //
  //   void *alloc(size_t size, size_t alignment);   // null is out of memory
  //   void free(void *ptr, size_t size);
  //   void commit(void *ptr, size_t size);
  //   void purge(void *ptr, size_t size);
  //   void copy(void *dst, const void *src, size_t size);
  //   void fill(void *ptr, uint8_t value, size_t size);
  //
  // source is the object, a smart pointer to it, or a plain pointer that lends it. It is kept
  // until the provider and its pools are gone.
  template <class Source>
  static provider custom(Source source, const custom_options &options = {}, error_sink sink = {});

 private:
  template <class Function, class... Args>
  static provider create(error_sink sink, Function function, Args... args) {
    return adopt(detail::output_of<provider_t *>(sink, function, args...));
  }
  template <class Struct, class Options>
  static Struct named(const Options &options) noexcept {
    auto c = detail::sized<Struct>();
    c.name = options.name;
    return c;
  }
  static provider_file_options_t to_c(const file_options &options) noexcept {
    auto c = named<provider_file_options_t>(options);
    c.flags = options.flags;
    c.size = options.size;
    return c;
  }
  static provider_dma_options_t to_c(const dma_options &options) noexcept {
    auto c = named<provider_dma_options_t>(options);
    c.flags = options.flags;
    c.device = options.device;
    return c;
  }
};

namespace detail {

// Calls the member `name` if the arguments suit it, and tells whether a class has one at all.
#define POOL_HPP_MEMBER(name)                                                              \
  struct name##_member {                                                                   \
    template <class Object, class... Args>                                                 \
    auto operator()(Object &object, Args &&...args) -> decltype(object.name(args...)) {    \
      return object.name(args...);                                                         \
    }                                                                                      \
    template <class Object, class = decltype(&Object::name)>                               \
    static std::true_type is_in(Object *);                                                 \
    static std::false_type is_in(...);                                                     \
  }
POOL_HPP_MEMBER(alloc);
POOL_HPP_MEMBER(free);
POOL_HPP_MEMBER(commit);
POOL_HPP_MEMBER(purge);
POOL_HPP_MEMBER(copy);
POOL_HPP_MEMBER(fill);
#undef POOL_HPP_MEMBER

template <class Source, class = void>
constexpr bool is_pointer_like = false;
template <class Source>
constexpr bool is_pointer_like<Source, std::void_t<decltype(*std::declval<Source &>())>> = true;

// The C callbacks of provider::custom.
template <class Source>
struct custom_ops {
  static auto &object(void *user) {
    if constexpr (is_pointer_like<Source>) {
      return **static_cast<Source *>(user);
    } else {
      return *static_cast<Source *>(user);
    }
  }
  using Object = std::remove_reference_t<decltype(object(nullptr))>;

  static pool_result_t alloc(void *user, std::size_t size, std::size_t alignment, void **out,
                             pool_native_error_t *native) noexcept {
    static_assert(takes<alloc_member, Object &, std::size_t, std::size_t> &&
                      takes<free_member, Object &, void *, std::size_t>,
                  "a provider needs alloc(size, alignment) and free(ptr, size)");
    auto body = [&](fault &why) {
      alloc_member member;
      *out = call(member, why, object(user), size, alignment);
      if (!*out && !why) why = {errc::out_of_memory, "alloc returned null"};
    };
    return access::deliver(contain(body), native);
  }

  template <class Member, class... Args>
  static pool_result_t forward(void *user, Args... args, pool_native_error_t *native) noexcept {
    Member member;
    return access::deliver(
        contain([&](fault &why) { call_void(member, why, object(user), args...); }), native);
  }

  // The callback for a member, or null if there is no such member.
  template <class Member, class... Args>
  static auto callback() noexcept -> pool_result_t (*)(void *, Args..., pool_native_error_t *) {
    if constexpr (takes<Member, Object &, Args...>) {
      return forward<Member, Args...>;
    } else {
      static_assert(!decltype(Member::is_in(std::declval<Object *>()))::value,
                    "a provider's member has the wrong parameters; see provider::custom");
      return nullptr;
    }
  }

  static void destroy(void *user) noexcept {
    contain([&](fault &) { delete static_cast<Source *>(user); });
  }
};

}  // namespace detail

template <class Source>
provider provider::custom(Source source, const custom_options &options, error_sink sink) {
  using ops = detail::custom_ops<Source>;
  if constexpr (detail::is_pointer_like<Source>) {
    if (!source) {
      detail::access::refuse(sink, errc::invalid_argument, "provider::custom: source is null");
      return {};
    }
  }
  auto c = named<provider_ops_t>(options);
  c.flags = options.flags;
  c.granularity = options.granularity;
  c.min_alignment = options.min_alignment;
  c.max_chunk_size = options.max_chunk_size;
  c.alloc = ops::alloc;
  c.free = ops::template callback<detail::free_member, void *, std::size_t>();
  c.commit = ops::template callback<detail::commit_member, void *, std::size_t>();
  c.purge = ops::template callback<detail::purge_member, void *, std::size_t>();
  c.copy = ops::template callback<detail::copy_member, void *, const void *, std::size_t>();
  c.fill = ops::template callback<detail::fill_member, void *, std::uint8_t, std::size_t>();
  c.destroy = ops::destroy;

  std::unique_ptr<Source> kept(new (std::nothrow) Source(std::move(source)));
  if (!detail::got(kept, sink)) return {};
  provider made = create(sink, provider_create, &c, kept.get());
  if (made) kept.release();
  return made;
}

// ---- Pools

// A pool that something else owns. None of these calls has the CPU touch memory that it cannot.
class pool_ref : public detail::ref<pool_t> {
 public:
  pool_ref(pool_t *handle = nullptr) noexcept : ref(handle) {}
  // The pool would be gone at the semicolon, with all its blocks. Keep it in a variable.
  pool_ref(pool &&) = delete;
  template <class Owner, class = std::enable_if_t<std::is_same_v<Owner, pool>>>
  pool_ref &operator=(Owner &&) = delete;

  [[nodiscard]] void *allocate(std::size_t size, error_sink sink = {}) const {
    return detail::allocated(pool_malloc(handle_, size), sink);
  }
  [[nodiscard]] void *allocate_aligned(std::size_t size, std::size_t alignment,
                                       error_sink sink = {}) const {
    return detail::allocated(pool_aligned_malloc(handle_, size, alignment), sink);
  }
  [[nodiscard]] void *allocate_zeroed(std::size_t count, std::size_t size,
                                      error_sink sink = {}) const {
    return detail::allocated(pool_calloc(handle_, count, size), sink);
  }
  [[nodiscard]] void *reallocate(void *block, std::size_t size, error_sink sink = {}) const {
    return detail::allocated(pool_realloc(handle_, block, size), sink);
  }
  void deallocate(void *block, error_sink sink = {}) const {
    check(pool_free(handle_, block), sink);
  }

  // Frees every block, and runs no destructor.
  void reset(error_sink sink = {}) const { check(pool_reset(handle_), sink); }
  void trim(std::size_t keep_bytes = 0, error_sink sink = {}) const {
    check(pool_trim(handle_, keep_bytes), sink);
  }
  void set_limit(std::size_t limit, error_sink sink = {}) const {
    check(pool_set_limit(handle_, limit), sink);
  }

  std::size_t usable_size(const void *block, error_sink sink = {}) const {
    return detail::output_of<std::size_t>(sink, pool_get_usable_size, handle_, block);
  }
  std::size_t good_size(std::size_t size) const noexcept { return pool_good_size(handle_, size); }
  pool_stats_t stats(error_sink sink = {}) const {
    return detail::output_of<pool_stats_t>(sink, pool_get_stats, handle_);
  }
  provider_ref provider(error_sink sink = {}) const {
    return detail::output_of<provider_t *>(sink, pool_get_provider, handle_);
  }
};

inline provider provider::from_pool(pool_ref parent, const provider_options &options,
                                    error_sink sink) {
  auto c = named<provider_options_t>(options);
  return create(sink, provider_create_from_pool, parent.get(), &c);
}

// A borrowed pool, for std::pmr. It is thread-safe, and equal to any other on the same pool.
class memory_resource final : public std::pmr::memory_resource {
 public:
  explicit memory_resource(pool_ref source) noexcept : pool_(source.get()) {}
  pool_ref pool() const noexcept { return pool_; }

 private:
  void *do_allocate(std::size_t size, std::size_t alignment) override {
    return detail::allocate(pool_, size, alignment, {});
  }
  void do_deallocate(void *block, std::size_t, std::size_t) override { pool_free(pool_, block); }
  bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override {
    // The first words are the vtables. A dynamic_cast would need RTTI in both classes' files.
    const void *mine = this, *theirs = &other;
    return std::memcmp(mine, theirs, sizeof(void *)) == 0 &&
           static_cast<const memory_resource &>(other).pool_ == pool_;
  }

  pool_t *pool_;
};

struct pool_options {
  const char *name = nullptr;
  std::size_t limit = 0;
  provider_ref metadata_provider = {};
  std::size_t chunk_size = 0;
  // Returns whether to try again. If it throws, the allocation fails, and the message says so.
  std::function<bool(pool_ref, std::size_t size, std::error_code reason)> on_pressure = {};
};

// Owns a pool, and so all its blocks. Moving it disturbs nothing that refers to the pool.
class pool : public pool_ref {
 public:
  // On OS memory.
  pool() : pool(pool_options{}) {}
  explicit pool(pool_options options, error_sink sink = {}) {
    create(nullptr, std::move(options), sink);
  }
  // An empty source is refused, or a provider that failed would turn into OS memory unseen.
  explicit pool(provider_ref source, pool_options options = {}, error_sink sink = {}) {
    if (source) {
      create(source.get(), std::move(options), sink);
    } else {
      detail::access::refuse(sink, errc::invalid_argument, "libpool::pool: the provider is empty");
    }
  }

  pool(pool &&other) noexcept
      : pool_ref(std::exchange(other.handle_, nullptr)), state_(std::move(other.state_)) {}
  pool &operator=(pool other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(state_, other.state_);
    return *this;
  }
  // A pool that others still draw on cannot be destroyed. It is left to them, and leaks.
  ~pool() {
    if (handle_ && pool_destroy(handle_) == POOL_ERROR_INVALID_STATE && state_->on_pressure) {
      state_.release()->on_pressure = nullptr;
    }
  }

  // Takes over a handle from pool.h, or makes an empty owner from null. If it fails, the handle is
  // still the caller's.
  static pool adopt(pool_t *handle, error_sink sink = {}) { return pool(adopting{handle}, sink); }

  // After errc::invalid_state the pool is still there. After any other failure it is gone.
  void close(error_sink sink = {}) {
    pool_result_t result = handle_ ? pool_destroy(handle_) : POOL_SUCCESS;
    // Kept until the failure is read, which a destructor in the callback could replace.
    std::unique_ptr<state> ended;
    if (result != POOL_ERROR_INVALID_STATE) {
      handle_ = nullptr;
      ended = std::move(state_);
    }
    check(result, sink);
  }

  // For std::pmr containers. It lasts as long as the pool. An empty owner's refuses everything.
  std::pmr::memory_resource *resource() const noexcept {
    return handle_ ? &state_->resource : std::pmr::null_memory_resource();
  }

 private:
  struct state {
    memory_resource resource;
    decltype(pool_options::on_pressure) on_pressure;
  };
  struct adopting {
    explicit adopting(pool_t *adopted) noexcept : handle(adopted) {}
    pool_t *handle;
  };

  pool(adopting given, error_sink sink) {
    if (!given.handle) return;
    state_.reset(new (std::nothrow) state{memory_resource(given.handle), nullptr});
    if (detail::got(state_, sink)) handle_ = given.handle;
  }

  void create(provider_t *source, pool_options options, error_sink sink) {
    state_.reset(new (std::nothrow) state{memory_resource(nullptr), nullptr});
    if (!detail::got(state_, sink)) return;
    auto c = detail::sized<pool_options_t>();
    c.name = options.name;
    c.limit = options.limit;
    c.metadata_provider = options.metadata_provider.get();
    c.chunk_size = options.chunk_size;
    if (options.on_pressure) {
      state_->on_pressure = std::move(options.on_pressure);
      c.user = state_.get();
      c.on_pressure = relieve;
    }
    handle_ = detail::output_of<pool_t *>(sink, pool_create, source, &c);
    state_->resource = memory_resource(handle_);
  }

  static bool relieve(void *user, pool_t *handle, std::size_t size, pool_result_t reason) noexcept {
    const auto &callback = static_cast<state *>(user)->on_pressure;
    bool retry = false;
    fault why = detail::contain(
        [&](fault &) { retry = callback && callback(handle, size, {reason, category()}); });
    detail::pressure_note &note = detail::thrown_under_pressure;
    if (why) {
      note = {handle, reason, ""};
      detail::append(note.message, why.what());
    } else if (retry || note.pool == handle) {
      note.pool = nullptr;
    }
    return retry;
  }

  std::unique_ptr<state> state_;
};

// A standard allocator on a borrowed pool. A container that is copied to keeps its own pool. One
// that is moved to or swapped takes the other's pool with its elements, so neither allocates.
template <class T>
class allocator {
 public:
  using value_type = T;
  using propagate_on_container_copy_assignment = std::false_type;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;
  using is_always_equal = std::false_type;

  allocator(pool_ref source) noexcept : pool_(source.get()) {}
  template <class U>
  allocator(const allocator<U> &other) noexcept : pool_(other.pool().get()) {}

  [[nodiscard]] T *allocate(std::size_t count, error_sink sink = {}) const {
    return static_cast<T *>(
        detail::allocate(pool_, detail::array_size(count, sizeof(T)), alignof(T), sink));
  }
  void deallocate(T *block, std::size_t) const noexcept { pool_free(pool_, block); }
  pool_ref pool() const noexcept { return pool_; }

  template <class U>
  bool operator==(const allocator<U> &other) const noexcept {
    return pool_ == other.pool().get();
  }
  template <class U>
  bool operator!=(const allocator<U> &other) const noexcept {
    return pool_ != other.pool().get();
  }

 private:
  pool_t *pool_;
};

// ---- Smart pointers. The pool must outlive them, and their weak_ptrs.

// Destroys an object and frees its block, or for void only frees. It converts to a base's deleter
// if that has a virtual destructor, wherever in the object the base lies.
template <class T>
class deleter {
 public:
  deleter(pool_ref source = {}) noexcept : pool_(source.get()) {}
  template <class U,
            class = std::enable_if_t<std::disjunction_v<
                std::is_same<const U, T>,
                std::conjunction<std::is_convertible<U *, T *>, std::has_virtual_destructor<T>>>>>
  deleter(const deleter<U> &other) noexcept : pool_(other.pool().get()) {}

  void operator()(T *object) const noexcept {
    const volatile void *block = object;
    if constexpr (std::is_polymorphic_v<T>) block = dynamic_cast<const volatile void *>(object);
    if constexpr (!std::is_void_v<T>) std::destroy_at(object);
    pool_free(pool_, const_cast<void *>(block));
  }
  pool_ref pool() const noexcept { return pool_; }

 private:
  pool_t *pool_;
};

// An array's deleter knows its size, so a pointer that has one must not be reset to another array.
template <class T>
class deleter<T[]> {
 public:
  deleter() noexcept = default;
  deleter(pool_ref source, std::size_t size) noexcept : pool_(source.get()), size_(size) {}
  template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
  deleter(const deleter<U[]> &other) noexcept : deleter(other.pool(), other.size()) {}

  void operator()(T *elements) const noexcept {
    for (std::size_t i = size_; i > 0; i--) std::destroy_at(elements + i - 1);
    pool_free(pool_, const_cast<std::remove_cv_t<T> *>(elements));
  }
  pool_ref pool() const noexcept { return pool_; }
  std::size_t size() const noexcept { return size_; }

 private:
  pool_t *pool_ = nullptr;
  std::size_t size_ = 0;
};

template <class T>
using unique_ptr = std::unique_ptr<T, deleter<T>>;

namespace detail {

// std::allocate_shared cannot be told of a failure but by an exception, so this allocator hands it
// a block that was allocated beforehand.
template <class T, std::size_t Size, std::size_t Alignment>
struct prepaid {
  using value_type = T;
  template <class U>
  struct rebind {
    using other = prepaid<U, Size, Alignment>;
  };

  pool_t *pool;
  unique_ptr<void> *block;

  explicit prepaid(unique_ptr<void> &room) noexcept
      : pool(room.get_deleter().pool().get()), block(&room) {}
  template <class U>
  prepaid(const prepaid<U, Size, Alignment> &other) noexcept
      : pool(other.pool), block(other.block) {}

  // The guess suits libstdc++ and libc++. Another library may need a second allocation.
  T *allocate(std::size_t) const {
    if (sizeof(T) <= Size && alignof(T) <= Alignment) return static_cast<T *>(block->release());
    return allocator<T>(pool).allocate(1);
  }
  void deallocate(T *given, std::size_t) const noexcept { pool_free(pool, given); }
  bool operator==(const prepaid &other) const noexcept { return pool == other.pool; }
  bool operator!=(const prepaid &other) const noexcept { return pool != other.pool; }
};

}  // namespace detail

// Owns size bytes, which it never touches. This is the one for memory that the CPU cannot reach.
inline unique_ptr<void> allocate_unique_bytes(pool_ref source, std::size_t size,
                                              std::size_t alignment = 1, error_sink sink = {}) {
  return {source.allocate_aligned(size, alignment, sink), source};
}

// As std::make_unique: an object from its arguments or, for T[], a count of value-initialized
// elements. A sink comes first here. What a constructor throws passes it by, and leaks nothing.
template <class T, class... Args>
unique_ptr<T> allocate_unique(error_sink sink, pool_ref source, Args &&...args) {
  using element = std::remove_cv_t<std::remove_extent_t<T>>;
  if constexpr (std::is_array_v<T>) {
    static_assert(sizeof...(Args) == 1 && std::extent_v<T> == 0 && std::rank_v<T> == 1,
                  "an array is made by allocate_unique<T[]>(pool, count)");
    std::size_t count(static_cast<std::size_t>(args)...);
    element *elements = allocator<element>(source).allocate(count, sink);
    unique_ptr<T> array(elements, deleter<T>(source, 0));
    for (std::size_t i = 0; elements && i < count; i++) {
      ::new (static_cast<void *>(elements + i)) element();
      array.get_deleter() = deleter<T>(source, i + 1);
    }
    return array;
  } else {
    unique_ptr<void> room(allocator<element>(source).allocate(1, sink), source);
    if (!room) return nullptr;
    unique_ptr<T> object(::new (room.get()) element(std::forward<Args>(args)...), source);
    room.release();
    return object;
  }
}

template <class T, class... Args>
unique_ptr<T> allocate_unique(pool_ref source, Args &&...args) {
  return libpool::allocate_unique<T>(error_sink(), source, std::forward<Args>(args)...);
}

// As std::make_shared, with the object and its counts in one block of the pool.
template <class T, class... Args>
std::shared_ptr<T> allocate_shared(pool_ref source, Args &&...args) {
  static_assert(!std::is_array_v<T>, "convert allocate_unique<T[]>'s result to a std::shared_ptr");
  return std::allocate_shared<T>(allocator<std::remove_cv_t<T>>(source),
                                 std::forward<Args>(args)...);
}

template <class T, class... Args>
std::shared_ptr<T> allocate_shared(error_sink sink, pool_ref source, Args &&...args) {
  static_assert(!std::is_array_v<T>, "convert allocate_unique<T[]>'s result to a std::shared_ptr");
  // The counts, a vtable and the allocator take up to 40 bytes, and may be padded on their own.
  constexpr std::size_t alignment = std::max<std::size_t>(alignof(T), 16);
  constexpr std::size_t size = std::max<std::size_t>(48, 2 * alignment) + (sizeof(T) + 7) / 8 * 8;
  unique_ptr<void> room(detail::allocate(source.get(), size, alignment, sink), source);
  if (!room) return nullptr;
  return std::allocate_shared<T>(detail::prepaid<std::remove_cv_t<T>, size, alignment>(room),
                                 std::forward<Args>(args)...);
}

// ---- Pipelines

// An input's or an output's bytes, as the whole Ts that they hold.
template <class T>
span<const T> as_span(const pipeline_data_t &bytes) noexcept {
  return span<const T>(static_cast<const T *>(bytes.data), bytes.size / sizeof(T));
}

namespace detail {

// What can be asked of a stage_ref, and of a held_stage.
template <class Stage>
class stage_queries {
 public:
  // A part of a stage that is held, as Ts. It is good until the stage is released.
  template <class T = std::byte>
  span<const T> part(c_string name, error_sink sink = {}) const {
    pipeline_data_t bytes{};
    check(pipeline_stage_get_part(handle(), name.c_str(), &bytes.data, &bytes.size), sink);
    return as_span<T>(bytes);
  }

  pipeline_stage_info_t info(error_sink sink = {}) const {
    return output_of<pipeline_stage_info_t>(sink, pipeline_stage_get_info, handle());
  }
  pipeline_part_info_t part_info(std::size_t index, error_sink sink = {}) const {
    return output_of<pipeline_part_info_t>(sink, pipeline_stage_get_part_info, handle(), index);
  }
  pipeline_part_info_t find_part_info(c_string name, error_sink sink = {}) const {
    return output_of<pipeline_part_info_t>(sink, pipeline_stage_find_part_info, handle(),
                                           name.c_str());
  }
  pipeline_stats_t stats(error_sink sink = {}) const {
    return output_of<pipeline_stats_t>(sink, pipeline_stage_get_stats, handle());
  }
  explicit operator bool() const noexcept { return handle() != nullptr; }

 private:
  const pipeline_stage_t *handle() const noexcept {
    return static_cast<const Stage *>(this)->get();
  }
};

}  // namespace detail

// A stage, borrowed from its pipeline.
class stage_ref : public detail::stage_queries<stage_ref> {
 public:
  stage_ref(const pipeline_stage_t *stage = nullptr) noexcept : stage_(stage) {}
  const pipeline_stage_t *get() const noexcept { return stage_; }

 private:
  const pipeline_stage_t *stage_;
};

// One run of one stage by pipeline::execute. It lasts until the callback returns.
class step {
 public:
  step(const step &) = delete;
  step &operator=(const step &) = delete;

  pipeline_step_t *get() const noexcept { return step_; }
  span<const pipeline_data_t> inputs() const noexcept { return inputs_; }

  template <class T = std::byte>
  span<const T> input(std::size_t index, error_sink sink = {}) const {
    if (index < inputs_.size()) return as_span<T>(inputs_[index]);
    detail::access::refuse(sink, errc::invalid_argument, "step::input: there is no such input");
    return {};
  }

  // Room for count Ts, with old contents.
  template <class T = std::byte>
  [[nodiscard]] span<T> add_output(std::size_t count, error_sink sink = {}) const {
    static_assert(std::is_trivially_copyable_v<T>, "an output is never constructed or destroyed");
    void *output = pipeline_step_add_output(step_, detail::array_size(count, sizeof(T)));
    return span<T>(static_cast<T *>(detail::allocated(output, sink)), output ? count : 0);
  }

 private:
  friend class pipeline;
  step(pipeline_step_t *handle, span<const pipeline_data_t> given) noexcept
      : step_(handle), inputs_(given) {}

  pipeline_step_t *step_;
  span<const pipeline_data_t> inputs_;
};

struct pipeline_options {
  provider_ref provider = {};
  std::size_t slots = 0;
  std::size_t budget = 0;
  std::uint64_t flags = 0;
  std::size_t alignment = 0;
  const char *layer_prefix = nullptr;
  std::vector<pipeline_placement_t> placements = {};
  provider_ref resident_provider = {};
  provider_ref output_provider = {};
  std::size_t loader_threads = 0;
  // It runs on a loader thread, and the load goes on if it throws. The next acquire, execute or
  // close to begin then gives errc::callback.
  std::function<void(stage_ref, std::size_t loaded, std::size_t total)> on_progress = {};
};

namespace detail {

// What a pipeline shares with its held stages, which may outlive it.
struct pipeline_state {
  pipeline_t *handle = nullptr;
  decltype(pipeline_options::on_progress) on_progress;
  // Makes a release and the end of a pass exclude each other.
  std::mutex mutex;
  // Counts rewinds and closes. A stage is held only during the pass that acquired it.
  std::atomic<std::uint64_t> pass{0};

  void end_pass() noexcept {
    std::lock_guard<std::mutex> lock(mutex);
    pass++;
  }

  // Keeps the first throw until a caller has been told of it.
  void report_progress(stage_ref stage, std::size_t loaded, std::size_t total) noexcept {
    std::exception_ptr cause;
    fault why = contain([&](fault &) { on_progress(stage, loaded, total); }, &cause);
    if (!why) return;
    std::lock_guard<std::mutex> lock(thrown_mutex_);
    if (!thrown_.first) thrown_ = {why, cause};
  }

  bool check_progress(error_sink sink) {
    std::unique_lock<std::mutex> lock(thrown_mutex_);
    if (!thrown_.first) return true;
    auto thrown = std::exchange(thrown_, {});
    lock.unlock();
    access::pass_on(sink, thrown.first, thrown.second);
    return false;
  }

 private:
  std::mutex thrown_mutex_;
  std::pair<fault, std::exception_ptr> thrown_;
};

}  // namespace detail

// Holds an acquired stage, and releases it on any thread. When its pipeline is rewound or
// destroyed it becomes empty: it releases nothing, and asking it anything is invalid_argument.
class held_stage : public detail::stage_queries<held_stage> {
 public:
  held_stage() noexcept = default;
  held_stage(held_stage &&) noexcept = default;
  held_stage &operator=(held_stage other) noexcept {
    std::swap(state_, other.state_);
    std::swap(stage_, other.stage_);
    std::swap(pass_, other.pass_);
    return *this;
  }
  ~held_stage() { let_go(); }

  const pipeline_stage_t *get() const noexcept {
    return state_ && state_->pass == pass_ ? stage_ : nullptr;
  }
  operator stage_ref() const noexcept { return get(); }

  template <class T = std::byte>
  span<const T> part(c_string name, error_sink sink = {}) const & {
    return stage_queries::part<T>(name, sink);
  }
  // The slot would be refilled from the semicolon on. Keep the stage in a variable.
  template <class T = std::byte>
  span<const T> part(c_string name, error_sink sink = {}) const && = delete;

  // Lets its slot be refilled now.
  void release(error_sink sink = {}) { check(let_go(), sink); }

 private:
  friend class pipeline;

  pool_result_t let_go() noexcept {
    auto state = std::move(state_);
    if (!state) return POOL_SUCCESS;
    std::lock_guard<std::mutex> lock(state->mutex);
    return state->pass == pass_ ? pipeline_release(state->handle, stage_) : POOL_SUCCESS;
  }

  detail::counted<detail::pipeline_state> state_;
  const pipeline_stage_t *stage_ = nullptr;
  std::uint64_t pass_ = 0;
};

// Owns a pipeline. While a held_stage holds anything, release and rewind only through this header.
class pipeline {
 public:
  pipeline() noexcept = default;

  // From a list such as "a.tvn;b.tvn".
  explicit pipeline(c_string paths, pipeline_options options = {}, error_sink sink = {})
      : pipeline(create(std::move(options), sink, pipeline_create, paths.c_str())) {}

  // From strings or std::filesystem::paths, each taken exactly as it is.
  template <class Paths = std::initializer_list<c_string>>
  static pipeline from_paths(const Paths &paths, pipeline_options options = {},
                             error_sink sink = {}) {
    std::unique_ptr<const char *[]> texts(new (std::nothrow) const char *[std::size(paths)]);
    if (!detail::got(texts, sink)) return {};
    std::size_t count = 0;
    // Not const, which would accept a range of temporaries.
    for (auto &path : paths) texts[count++] = c_string(path).c_str();
    return create(std::move(options), sink, pipeline_create_from_array, texts.get(), count);
  }

  // Takes over a handle from pool.h. If it fails, the handle is still the caller's.
  static pipeline adopt(pipeline_t *handle, error_sink sink = {}) {
    pipeline owner;
    owner.state_ = state::make();
    if (detail::got(owner.state_, sink)) owner.state_->handle = handle;
    return owner;
  }

  pipeline(pipeline &&) noexcept = default;
  pipeline &operator=(pipeline other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~pipeline() {
    std::error_code ignored;
    close(ignored);
  }

  // After errc::invalid_state, as in one of its callbacks, the pipeline is still there.
  void close(error_sink sink = {}) {
    if (!get()) return;
    state_->end_pass();
    pool_result_t result = pipeline_destroy(state_->handle);
    // Kept until the failure is read, which a destructor in the callback could replace.
    decltype(state_->on_progress) ended;
    state last = state_;
    if (result != POOL_ERROR_INVALID_STATE) {
      ended.swap(state_->on_progress);
      state_ = {};
    }
    if (check(result, sink)) last->check_progress(sink);
  }

  pipeline_t *get() const noexcept { return state_ ? state_->handle : nullptr; }
  explicit operator bool() const noexcept { return get(); }

  // Waits for the next stage. After the last comes the first again.
  [[nodiscard]] held_stage acquire(error_sink sink = {}) { return hold(sink, pipeline_acquire); }

  // The same, but fails with errc::timeout once that time has passed.
  [[nodiscard]] held_stage acquire_for(std::chrono::duration<double, std::milli> timeout,
                                       error_sink sink = {}) {
    double ms = timeout.count() > 0 ? std::min(timeout.count(), 1e18) : 0;
    auto whole = static_cast<std::uint64_t>(ms);
    if (static_cast<double>(whole) < ms) whole++;
    return hold(sink, pipeline_acquire_timeout, whole);
  }

  // Empties every held_stage, and makes the first stage the next. An acquire that is under way on
  // another thread may give an empty one, whose stage is then held until the next rewind.
  void rewind(error_sink sink = {}) {
    if (state_) state_->end_pass();
    check(pipeline_rewind(get()), sink);
  }

  // Calls run(stage_ref, step &) for each stage. It may end in a `fault &`. Returns the last
  // stage's outputs, which last until the next execute. What run throws gives errc::callback.
  template <class Run>
  span<const pipeline_data_t> execute(Run &&run, span<const pipeline_data_t> inputs = {},
                                      error_sink sink = {}) {
    static_assert(detail::takes<Run &, stage_ref, step &>,
                  "a stage is called as run(libpool::stage_ref, libpool::step &)");
    if (state_ && !state_->check_progress(sink)) return {};
    execution<Run> context{run, {}};
    const pipeline_data_t *outputs = nullptr;
    std::size_t count = 0;
    if (pipeline_execute(get(), execution<Run>::run_stage, &context, inputs.data(), inputs.size(),
                         &outputs, &count) != POOL_SUCCESS) {
      detail::access::fail(sink, false, &context.cause);
    }
    return {outputs, count};
  }

  std::size_t stage_count(error_sink sink = {}) const {
    return detail::output_of<std::size_t>(sink, pipeline_get_stage_count, get());
  }
  // To ask about, whether or not it is held.
  stage_ref stage(std::size_t index, error_sink sink = {}) const {
    return detail::output_of<const pipeline_stage_t *>(sink, pipeline_get_stage, get(), index);
  }
  // A model's tensors that are outside any layer, which are always held.
  stage_ref resident(std::size_t model = 0, error_sink sink = {}) const {
    return detail::output_of<const pipeline_stage_t *>(sink, pipeline_get_resident, get(), model);
  }
  pipeline_info_t info(error_sink sink = {}) const {
    return detail::output_of<pipeline_info_t>(sink, pipeline_get_info, get());
  }
  pipeline_buffer_info_t buffer_info(std::size_t index, error_sink sink = {}) const {
    return detail::output_of<pipeline_buffer_info_t>(sink, pipeline_get_buffer_info, get(), index);
  }
  pipeline_stats_t stats(error_sink sink = {}) const {
    return detail::output_of<pipeline_stats_t>(sink, pipeline_get_stats, get());
  }

 private:
  using state = detail::counted<detail::pipeline_state>;

  template <class Run>
  struct execution {
    Run &run;
    std::exception_ptr cause;

    static pool_result_t run_stage(void *user, const pipeline_stage_t *stage,
                                   const pipeline_data_t *inputs, std::size_t input_count,
                                   pipeline_step_t *handle, pool_native_error_t *native) noexcept {
      auto &self = *static_cast<execution *>(user);
      step current(handle, {inputs, input_count});
      auto body = [&](fault &why) { detail::call_void(self.run, why, stage_ref(stage), current); };
      return detail::access::deliver(detail::contain(body, &self.cause), native);
    }
  };

  template <class Function, class... Args>
  static pipeline create(pipeline_options options, error_sink sink, Function function,
                         Args... args) {
    pipeline made = adopt(nullptr, sink);
    if (!made.state_) return {};
    auto c = detail::sized<pipeline_options_t>();
    c.provider = options.provider.get();
    c.slots = options.slots;
    c.budget = options.budget;
    c.flags = options.flags;
    c.alignment = options.alignment;
    c.layer_prefix = options.layer_prefix;
    c.placements = options.placements.data();
    c.placement_count = options.placements.size();
    c.resident_provider = options.resident_provider.get();
    c.output_provider = options.output_provider.get();
    c.loader_threads = options.loader_threads;
    c.on_progress = options.on_progress ? report_progress : nullptr;
    c.user = made.state_.get();
    made.state_->on_progress = std::move(options.on_progress);
    check(function(args..., &c, &made.state_->handle), sink);
    return made;
  }

  static void report_progress(void *user, const pipeline_stage_t *stage, std::size_t loaded,
                              std::size_t total) noexcept {
    static_cast<detail::pipeline_state *>(user)->report_progress(stage, loaded, total);
  }

  template <class Function, class... Args>
  held_stage hold(error_sink sink, Function function, Args... args) {
    held_stage held;
    if (state_ && !state_->check_progress(sink)) return held;
    // Read first, so that a rewind meanwhile can only make it release too little.
    if (state_) held.pass_ = state_->pass;
    if (check(function(get(), args..., &held.stage_), sink)) held.state_ = state_;
    return held;
  }

  state state_;
};

}  // inline namespace
}  // namespace libpool

#pragma GCC visibility pop

#endif  // POOL_HPP
