#include "support/fixtures.hpp"

using libpool::fault;
using libpool::provider;

// Has every optional member. Its memory can be touched only while one of them has opened it.
struct full_device : sealed_memory {
  std::atomic<int> commits{0}, purges{0}, copies{0}, fills{0};

  static void protect(const void *start, size_t size, int protection) {
    size_t offset = reinterpret_cast<uintptr_t>(start) % getpagesize();
    mprotect(static_cast<char *>(const_cast<void *>(start)) - offset, size + offset, protection);
  }
  void commit(void *, size_t) noexcept { commits++; }
  void purge(void *, size_t, fault &) { purges++; }
  void copy(void *to, const void *from, size_t size) {
    protect(from, size, PROT_READ | PROT_WRITE);
    protect(to, size, PROT_READ | PROT_WRITE);
    memcpy(to, from, size);
    copies++;
  }
  void fill(void *start, uint8_t value, size_t size) {
    protect(start, size, PROT_READ | PROT_WRITE);
    memset(start, value, size);
    fills++;
  }
};

TEST(two_members_make_a_provider) {
  libpool::custom_options options{"npu0"};
  options.granularity = 64 * KIB;
  options.min_alignment = 256;
  options.max_chunk_size = 4 * MIB;
  libpool::pool pool(provider::custom(sealed_memory(), options));
  void *block = pool.allocate(1);
  CHECK_EQ(pool.usable_size(block), 256);
  CHECK(ALLOCATION_FAILURE(pool.allocate_zeroed(1, 1, sink)).code() == errc::not_supported);
  CHECK(ALLOCATION_FAILURE(pool.reallocate(block, MIB, sink)).code() == errc::not_supported);
  auto failure = ALLOCATION_FAILURE(pool.allocate(8 * MIB, sink));
  CHECK_CONTAINS(failure.what(), "\"npu0\"");
}

TEST(optional_members_are_found) {
  full_device device;
  libpool::pool pool(provider::custom(&device));
  auto *block = static_cast<char *>(pool.allocate_zeroed(1, 100));
  CHECK(device.commits > 0 && device.fills == 1);
  strcpy(block, "kept");
  CHECK_TEXT(static_cast<char *>(pool.reallocate(block, MIB)), "kept");
  CHECK_EQ(device.copies.load(), 1);
  pool.trim();
  CHECK_GT(device.purges.load(), 0);
}

TEST(the_object_is_kept_until_its_last_pool_is_gone) {
  struct counted_memory : sealed_memory {
    std::shared_ptr<int> token;
  };
  auto token = std::make_shared<int>();
  {
    libpool::pool by_value(provider::custom(counted_memory{{}, token}));
    auto unique = std::make_unique<counted_memory>(counted_memory{{}, token});
    libpool::pool by_unique(provider::custom(std::move(unique)));
    CHECK(by_value.allocate(1) && by_unique.allocate(1));
    CHECK_EQ(token.use_count(), 3);
  }
  CHECK_EQ(token.use_count(), 1);

  libpool::custom_options bad;
  bad.granularity = 3;
  auto failure = FAILURE(provider::custom(counted_memory{{}, token}, bad, sink));
  CHECK(failure.code() == errc::invalid_alignment);
  CHECK_EQ(token.use_count(), 1);
  failure = FAILURE(provider::custom(std::shared_ptr<counted_memory>(), {}, sink));
  CHECK(failure.code() == errc::invalid_argument);
}

// The failure of an allocation from a provider whose alloc runs `body` and returns null.
static libpool::error failure_when_alloc(std::function<void(fault &)> body) {
  struct failing_memory : sealed_memory {
    std::function<void(fault &)> body;
    void *alloc(size_t, size_t, fault &why) { return body(why), nullptr; }
  };
  libpool::pool pool(provider::custom(failing_memory{{}, body}));
  return ALLOCATION_FAILURE(pool.allocate(1, sink));
}

TEST(a_provider_fails_without_throwing) {
  CHECK(failure_when_alloc([](fault &) {}).code() == errc::out_of_memory);

  auto failure = failure_when_alloc([](fault &why) { why = {errc::provider_specific, "busy", 2}; });
  CHECK(failure.code() == errc::provider_specific);
  CHECK(failure.native_code() == std::error_code(2, libpool::native_category()));
  CHECK_TEXT(failure.native_message(), "busy");

  failure = failure_when_alloc([](fault &why) {
    why = {errc::out_of_memory, std::string(1000, 'x'), std::errc::no_space_on_device};
  });
  CHECK(failure.code() == errc::out_of_memory);
  CHECK(failure.native_code() == std::errc::no_space_on_device);
  CHECK_EQ(strlen(failure.native_message()), 251);

  int calls = 0;
  failure = failure_when_alloc([&](fault &why) { calls++, why = {errc::fatal, "lost", 700}; });
  CHECK_CONTAINS(failure.what(), "failed for good: lost");
  CHECK_EQ(calls, 1);
}

#ifdef __cpp_exceptions
template <class Thrown>
static libpool::error failure_when_alloc_throws(Thrown thrown, errc code, const char *message) {
  note("%s", message);
  auto failure = failure_when_alloc([&](fault &) { throw thrown; });
  CHECK(failure.code() == code);
  CHECK_CONTAINS(failure.what(), message);
  return failure;
}

TEST(whatever_a_provider_throws_reaches_the_caller) {
  failure_when_alloc_throws(std::runtime_error("no driver"), errc::provider_specific, "no driver");
  failure_when_alloc_throws(std::bad_alloc(), errc::out_of_memory, "bad_alloc");
  failure_when_alloc_throws("a literal", errc::provider_specific, "a literal");
  failure_when_alloc_throws(std::string("a string"), errc::provider_specific, "a string");
  failure_when_alloc_throws(42, errc::provider_specific, "not a std::exception");
  failure_when_alloc_throws(fault(), errc::provider_specific, "an empty fault");

  auto failure =
      failure_when_alloc_throws(fault(errc::out_of_memory, "full", 2), errc::out_of_memory, "full");
  CHECK_EQ(failure.native_code().value(), 2);

  failure = failure_when_alloc_throws(std::system_error(EIO, std::system_category(), "ioctl"),
                                      errc::provider_specific, "ioctl");
  CHECK(failure.native_code() == std::errc::io_error);
}

TEST(a_provider_may_use_another_pool_and_pass_on_its_failure) {
  auto inner = limited_pool(MIB);
  auto failure = failure_when_alloc([&](fault &) { (void)inner.allocate(2 * MIB); });
  CHECK(failure.code() == errc::out_of_memory);
  CHECK_CONTAINS(failure.native_message(), "on pool \"limited\"");
}

TEST(every_member_may_throw) {
  static const char *throwing = "";
  struct throwing_device : sealed_memory {
    static void reach(const char *member) {
      if (!strcmp(member, throwing)) throw std::runtime_error(member);
    }
    void free(void *memory, size_t size) { munmap(memory, size), reach("free"); }
    void commit(void *, size_t) { reach("commit"); }
    void purge(void *, size_t) { reach("purge"); }
    void copy(void *, const void *, size_t) { reach("copy"); }
    void fill(void *, uint8_t, size_t) { reach("fill"); }
    ~throwing_device() noexcept(false) { reach("destructor"); }
  };
  for (const char *member : {"commit", "fill", "copy", "purge", "free"}) {
    throwing = member;
    libpool::pool pool(provider::custom(throwing_device()));
    auto failure = thrown_by<libpool::error>([&] {
      (void)pool.reallocate(pool.allocate_zeroed(1, 1), MIB);
      pool.trim();
      pool.close();
    });
    CHECK_TEXT(failure.native_message(), member);
  }

  throwing = "";
  auto source = provider::custom(throwing_device());
  throwing = "destructor";
  source.close();
  CHECK(!source);
}
#endif
