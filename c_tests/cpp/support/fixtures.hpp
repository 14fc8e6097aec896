// All that a C++ test file includes. The files are compiled as one, with and without exceptions.
#ifndef FIXTURES_HPP
#define FIXTURES_HPP

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <map>
#include <optional>
#include <pool.hpp>
#include <stdexcept>
#include <thread>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wkeyword-macro"
#define _Noreturn __attribute__((noreturn))
extern "C" {
#include "../../support/harness.h"
}
#pragma GCC diagnostic pop

#if defined(__SANITIZE_ADDRESS__)
#define UNDER_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define UNDER_ASAN
#endif
#endif

using libpool::errc;
using libpool::error_sink;

constexpr size_t KIB = 1 << 10, MIB = 1 << 20;

inline size_t live_blocks(libpool::pool_ref pool) { return pool.stats().live_blocks; }

inline pool_t *pool_of(const void *address) {
  pool_block_info_t info{};
  info.struct_size = sizeof info;
  return pool_get_block_info(address, &info) == POOL_SUCCESS ? info.pool : nullptr;
}

inline libpool::pool limited_pool(size_t limit) {
  return libpool::pool(libpool::pool_options{"limited", limit});
}

#ifdef __cpp_exceptions
// What `body` throws, which must be an Exception.
template <class Exception, class Body>
Exception thrown_by(Body body) {
  try {
    body();
  } catch (const Exception &thrown) {
    return thrown;
  }
  FAIL("nothing was thrown");
}
#endif

// Makes a call that fails with each kind of sink in turn, and checks that they agree. Where there
// are exceptions, no sink must throw an Exception.
template <class Exception = std::system_error, class Call>
libpool::error failure_of(Call call) {
  std::error_code code;
  call(code);
  libpool::error failure;
  call(failure);
  CHECK(failure);
  CHECK(failure.code() == code);
#ifdef __cpp_exceptions
  try {
    call(error_sink());
    FAIL("nothing was thrown");
  } catch (const Exception &thrown) {
    CHECK_EQ(*thrown.what(), *failure.what());
  }
  auto thrown = thrown_by<libpool::error>([&] { call(error_sink()); });
  CHECK(thrown.code() == code);
  CHECK(thrown.native_code() == failure.native_code());
#endif
  return failure;
}

// The failure of an expression that passes `sink`, and of one that is thrown as std::bad_alloc.
#define FAILURE(...) failure_of([&](error_sink sink) { (void)(__VA_ARGS__); })
#define ALLOCATION_FAILURE(...) \
  failure_of<std::bad_alloc>([&](error_sink sink) { (void)(__VA_ARGS__); })

// What `body` writes to stderr, in a process of its own that it must abort.
template <class Body>
std::string last_words(Body body) {
  int output = memfd_create("stderr", 0), status;
  if (fork() == 0) {
    rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    dup2(output, STDERR_FILENO);
    body();
    _exit(0);
  }
  wait(&status);
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
  char said[16 * KIB] = "";
  CHECK_GT(pread(output, said, sizeof said - 1, 0), 0);
  return said;
}

// Leaves the process no address space, and malloc nothing.
inline void exhaust_the_heap() {
#ifdef UNDER_ASAN
  skip("ASan's heap cannot be exhausted");
#endif
  rlimit none{0, 0};
  CHECK_EQ(setrlimit(RLIMIT_AS, &none), 0);
  for (size_t size = MIB; size > 0; size = size > KIB ? size / 2 : size - 8) {
    for (void *volatile kept = &size; kept;) kept = malloc(size);
  }
}

// A file that has a path for as long as the test runs, and needs no cleaning up.
inline std::string file_with(const std::string &contents) {
  int fd = memfd_create("file", 0);
  CHECK_EQ(write(fd, contents.data(), contents.size()), contents.size());
  return "/proc/self/fd/" + std::to_string(fd);
}

// Memory that faults at any touch, with only the members that a provider must have.
struct sealed_memory {
  void *alloc(size_t size, size_t) {
    void *memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? nullptr : memory;
  }
  void free(void *memory, size_t size) { munmap(memory, size); }
};

#endif
