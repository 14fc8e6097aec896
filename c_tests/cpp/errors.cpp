#include "support/fixtures.hpp"

std::error_code fail_in_another_file(pool_t *pool);

static_assert(std::is_nothrow_copy_constructible_v<libpool::error>);
static_assert(std::is_nothrow_copy_assignable_v<libpool::error>);
static_assert(std::is_nothrow_copy_constructible_v<libpool::bad_alloc>);
static_assert(std::is_nothrow_copy_constructible_v<libpool::system_error>);
static_assert(std::is_nothrow_copy_constructible_v<libpool::fault>);
static_assert(std::is_convertible_v<libpool::bad_alloc *, std::exception *>);
static_assert(std::is_convertible_v<libpool::system_error *, std::exception *>);

TEST(codes_have_the_c_values_and_a_category_of_their_own) {
  std::error_code code = errc::double_free;
  CHECK_EQ(code.value(), POOL_ERROR_DOUBLE_FREE);
  CHECK_TEXT(code.category().name(), "libpool");
  CHECK(code.message() == "POOL_ERROR_DOUBLE_FREE");
  CHECK(code != std::error_code(POOL_ERROR_DOUBLE_FREE, std::generic_category()));
  // A code added to pool.h needs a name in errc too.
  CHECK_TEXT(pool_result_name(static_cast<int>(errc::leak) + 1), "POOL_ERROR_UNKNOWN");
}

TEST(codes_equal_the_std_errc_that_means_the_same) {
  CHECK(make_error_code(errc::out_of_memory) == std::errc::not_enough_memory);
  CHECK(make_error_code(errc::limit_exceeded) == std::errc::not_enough_memory);
  CHECK(make_error_code(errc::invalid_alignment) == std::errc::invalid_argument);
  CHECK(make_error_code(errc::not_supported) == std::errc::not_supported);
  CHECK(make_error_code(errc::timeout) == std::errc::timed_out);
  CHECK(make_error_code(errc::io) == std::errc::io_error);
  // Both are 13.
  CHECK(make_error_code(errc::panic) != std::errc::permission_denied);
}

TEST(an_errno_equals_its_std_errc) {
  auto failure = FAILURE(libpool::provider::file("/no/such/folder/file", {}, sink));
  CHECK(failure.native_code() == std::errc::no_such_file_or_directory);
  CHECK_CONTAINS(failure.what(), "/no/such/folder/file");

  // Its message does not name the errno.
  failure = FAILURE(libpool::provider::file(file_with("taken"), {}, sink));
  CHECK(failure.native_code() == std::errc::file_exists);

  std::string path;
  while (path.size() < 3000) path += "/absent";
  failure = FAILURE(libpool::provider::file(path, {}, sink));
  CHECK(failure.native_code() == std::errc::no_such_file_or_directory);
  failure = FAILURE(libpool::pipeline(path, {}, sink));
  CHECK(failure.native_code() == std::errc::no_such_file_or_directory);
}

TEST(a_drivers_code_is_not_taken_for_an_errno) {
  libpool::faulty_options options;
  options.native_code = ENOENT;
  options.message = "the device is full (errno 2)";
  auto device = libpool::provider::faulty(nullptr, options);
  libpool::pool pool(device);

  auto failure = ALLOCATION_FAILURE(pool.allocate(1, sink));
  CHECK_EQ(failure.native_code().value(), ENOENT);
  CHECK(failure.native_code() != std::errc::no_such_file_or_directory);
  CHECK(failure.native_code().category() == libpool::native_category());
  CHECK_TEXT(failure.native_message(), options.message);
  CHECK_EQ(failure.provider(), device.get());
  CHECK_EQ(failure.pool(), pool.get());
  CHECK_EQ(failure.stage(), SIZE_MAX);

  // What the provider said last is no part of a later failure.
  auto later = FAILURE(pool.deallocate(&options, sink));
  CHECK_TEXT(later.native_message(), "");
  CHECK(!later.native_code() && !later.provider());
}

TEST(success_clears_a_sink) {
  libpool::pool pool;
  std::error_code code = errc::io;
  libpool::error failure = ALLOCATION_FAILURE(pool.allocate(SIZE_MAX, sink));
  pool.deallocate(pool.allocate(1, code), failure);
  CHECK(!code && !failure && !failure.code());
  CHECK_TEXT(failure.what(), "");
}

__attribute__((noinline)) static void the_function_that_fails(libpool::error &failure) {
  libpool::faulty_options options;
  options.native_code = 700;
  options.message = "the device is lost";
  libpool::pool pool(libpool::provider::faulty(nullptr, options), {"tensors"});
  CHECK(!pool.allocate(1, failure));
}

TEST(an_error_outlives_its_thread_its_pool_and_later_failures) {
  libpool::error failure;
  std::thread([&] {
    libpool::error original;
    the_function_that_fails(original);
    pool_free(nullptr, &original);
    exception_get_what_with_backtrace();
    failure = original;
  }).join();
  CHECK_CONTAINS(failure.what(), "on pool \"tensors\"");
  CHECK_LACKS(failure.what(), "\n");
  CHECK_TEXT(failure.native_message(), "the device is lost");
  CHECK_EQ(failure.native_code().value(), 700);
  std::string backtrace(failure.backtrace());
  CHECK_CONTAINS(backtrace.c_str(), "the_function_that_fails");
  CHECK_EQ(backtrace.find("  #0 "), 0);
}

TEST(there_is_no_backtrace_if_none_was_captured) {
  exception_set_backtrace_capture(false);
  libpool::error failure;
  the_function_that_fails(failure);
  CHECK(failure.backtrace().empty());
  CHECK_CONTAINS(failure.what(), "the device is lost");
}

TEST(check_and_last_report_calls_to_the_c_api) {
  CHECK(!libpool::error::last());
  libpool::pool pool;
  void *block = pool.allocate(1);
  int fd;
  uint64_t offset;
  auto failure = FAILURE(libpool::check(pool_get_descriptor(block, &fd, &offset), sink));
  CHECK(failure.code() == errc::not_supported);
  libpool::error last = libpool::error::last();
  CHECK_TEXT(last.what(), exception_get_what());
  CHECK(libpool::check(pool_free(pool.get(), block)));
}

TEST(files_with_and_without_exceptions_share_a_program) {
  libpool::pool pool;
  CHECK(fail_in_another_file(pool.get()) == errc::out_of_memory);
  CHECK(ALLOCATION_FAILURE(pool.allocate(SIZE_MAX, sink)).code() == errc::out_of_memory);
}

TEST(failures_are_reported_when_the_heap_is_exhausted_too) {
  libpool::pool pool(libpool::pool_options{"frames"});
  pool.deallocate(pool.allocate(1));
  exhaust_the_heap();

  libpool::error failure;
  CHECK(!pool.allocate(64 * MIB, failure));
  CHECK(failure.code() == errc::out_of_memory);
  CHECK(failure.native_code() == std::errc::not_enough_memory);
  CHECK_CONTAINS(failure.what(), "pool_malloc(67108864) on pool \"frames\"");
  CHECK(!libpool::pool({}, failure));
  CHECK(failure.code() == errc::out_of_memory);
#ifdef __cpp_exceptions
  failure = thrown_by<libpool::bad_alloc>([&] { (void)pool.allocate(64 * MIB); });
  CHECK_CONTAINS(failure.what(), "on pool \"frames\"");
  failure = thrown_by<libpool::error>([&] { pool.deallocate(&failure); });
  CHECK(failure.code() == errc::invalid_pointer);
#endif
}

#ifdef __cpp_exceptions
TEST(an_exception_crosses_threads) {
  std::exception_ptr carried;
  std::thread([&] {
    try {
      (void)limited_pool(MIB).allocate(2 * MIB);
    } catch (const std::bad_alloc &) {
      carried = std::current_exception();
    }
  }).join();
  auto thrown = thrown_by<libpool::bad_alloc>([&] { std::rethrow_exception(carried); });
  CHECK(thrown.code() == errc::limit_exceeded);
  CHECK_CONTAINS(static_cast<std::exception &>(thrown).what(), "the pool's limit of 1 MiB");
  CHECK_NE(thrown.backtrace().find("errors.cpp"), std::string::npos);
}

TEST(a_system_error_has_the_code_and_the_message) {
  libpool::pool pool;
  void *block = pool.allocate(1);
  pool.deallocate(block);
  auto thrown = thrown_by<libpool::system_error>([&] { pool.deallocate(block); });
  const std::system_error &standard = thrown;
  CHECK(thrown.code() == errc::double_free && standard.code() == errc::double_free);
  CHECK_CONTAINS(standard.what(), "is already free");
}
#else
TEST(a_failure_with_no_sink_prints_and_aborts) {
  std::string said = last_words([] { (void)limited_pool(MIB).allocate(2 * MIB); });
  CHECK_CONTAINS(said.c_str(), "the pool's limit of 1 MiB");
  CHECK_CONTAINS(said.c_str(), "errors.cpp");
}
#endif
