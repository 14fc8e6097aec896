// Failures as values and exceptions, and what keeps a callback from throwing through C.
// Part of pool.hpp, which is the one to include.

#ifndef POOL_FAILURES_HPP
#define POOL_FAILURES_HPP

#include "basics.hpp"

#pragma GCC visibility push(default)

namespace libpool {
inline namespace POOL_HPP_NAMESPACE {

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

  error(pool_result_t code, std::initializer_list<const char *> message) noexcept
      : code_(code), texts_(detail::counted<texts>::make()) {
    for (const char *piece : message) {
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
    if (code_ != POOL_SUCCESS) code_ |= POOL_WITH_ERRNO;
  }

  explicit operator bool() const noexcept { return code_ != POOL_SUCCESS; }
  const char *what() const noexcept override { return native_.message; }

 private:
  friend detail::access;
  // As a callback returns it.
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
    report(sink, error(static_cast<pool_result_t>(code), {message}), false);
  }

  // Reports what a progress callback threw.
  [[gnu::cold, gnu::noinline]] static void pass_on(error_sink sink, const char *caller,
                                                   const fault &why,
                                                   const std::exception_ptr &cause) {
    error failure(POOL_ERROR_CALLBACK, {caller, ": the progress callback threw: ", why.what()});
    failure.native_code_ = why.native_.code;
    failure.native_is_errno_ = why.code_ & POOL_WITH_ERRNO;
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
  error failure =
      threw ? error(info.code, {info.what, " The pressure callback threw: ", note.message})
            : error(info.code, {info.what});
  detail::thrown_under_pressure.pool = nullptr;
  failure.native_code_ = info.native_code;
  failure.native_is_errno_ = info.native_kind == POOL_NATIVE_ERRNO;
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

}  // inline namespace
}  // namespace libpool

#pragma GCC visibility pop

#endif  // POOL_FAILURES_HPP
