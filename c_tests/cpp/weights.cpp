// The weight cache and its leases, and reads without one.
#include "support/fixtures.hpp"

namespace weights_tests {

using libpool::slice;

constexpr size_t ROW = 64 * KIB;

// One tensor of 32 rows, each filled with its number.
libpool::model numbered_rows() {
  std::string header = R"({"w":{"dtype":"U8","shape":[32,65536],"data_offsets":[0,2097152]}})";
  uint64_t length = header.size();
  std::string file = std::string(reinterpret_cast<char *>(&length), 8) + header;
  for (char row = 0; row < 32; row++) file.append(ROW, row);
  return libpool::model(file_with(file));
}

libpool::weights with_room_for(size_t rows) {
  libpool::weights_options options;
  options.budget = rows * ROW;
  return libpool::weights(numbered_rows(), options);
}

TEST(a_lease_has_each_slice_and_ends_with_its_scope) {
  libpool::weights cache = with_room_for(40);
  {
    libpool::lease few = cache.acquire({slice("w", 3, 1), slice(std::string("w"), 30)});
    CHECK(few.size() == 2 && *few.data<char>() == 3 && few.data<char>(1)[ROW] == 31);
    CHECK(!few.data(2));
    std::vector<pool_slice_t> rows;
    for (size_t row = 0; row < 32; row++) rows.push_back(slice("w", row, 1));
    libpool::lease many = cache.acquire(rows);
    few = std::move(many);
    CHECK(!many && !many.data());
    for (size_t row = 0; row < 32; row++) CHECK_EQ(*few.data<char>(row), row);
    CHECK_EQ(cache.stats().pinned, 32 * ROW);
  }
  CHECK(cache.stats().pinned == 0 && cache.stats().hits == 1);
}

TEST(a_lease_may_outlive_its_cache) {
  libpool::lease held = with_room_for(1).acquire({slice("w", 7, 1)});
  CHECK_EQ(held.data<char>()[ROW - 1], 7);
  held.release();
  CHECK(!held);
  held.release();
}

TEST(a_caches_failures_reach_each_kind_of_sink) {
  libpool::weights cache = with_room_for(1), empty;
  libpool::error failure = FAILURE(cache.acquire({slice("v")}, sink));
  CHECK_CONTAINS(failure.what(), "nearest name is \"w\"");
  CHECK(FAILURE(cache.prefetch({slice("w")}, sink)).code() == errc::limit_exceeded);
  libpool::lease held = cache.acquire({slice("w", 0, 1)});
  std::chrono::microseconds moment(10);
  CHECK(FAILURE(cache.acquire_for({slice("w", 1, 1)}, moment, sink)).code() == errc::timeout);
  CHECK(FAILURE(held.release_async(nullptr, sink)).code() == errc::not_supported);
  CHECK(held);
  CHECK(FAILURE(empty.stats(sink)).code() == errc::invalid_argument);
  libpool::weights_options options;
  options.below = &empty;
  failure = FAILURE(libpool::weights(numbered_rows(), options, sink));
  CHECK_CONTAINS(failure.what(), "below");
}

TEST(a_cache_stands_on_another_prefetches_and_changes_its_budget) {
  libpool::model model = numbered_rows();
  libpool::weights lower(model);
  libpool::weights_options options;
  options.below = &lower;
  libpool::weights upper(model, options);
  upper.prefetch({slice("w", 5, 1)});
  while (upper.stats().bytes_loaded < ROW || upper.stats().pinned) std::this_thread::yield();
  upper.set_budget(0);
  CHECK(upper.stats().held == 0 && lower.stats().bytes_loaded == ROW);
  upper.close();
  CHECK(!upper);
}

TEST(a_poll_times_out_only_if_its_wait_could_end) {
  libpool::weights cache = with_room_for(1);
  std::chrono::milliseconds moment(1);
  libpool::lease held = cache.acquire_poll({slice("w", 4, 1)}, std::chrono::minutes(1));
  CHECK_EQ(*held.data<char>(), 4);
  auto poll = [&] { return FAILURE(cache.acquire_poll({slice("w", 5, 1)}, moment, sink)).code(); };
  CHECK(poll() == errc::limit_exceeded);
  std::thread([&] { CHECK(poll() == errc::timeout); }).join();
}

TEST(a_model_reads_slices_to_the_callers_memory) {
  libpool::model model = numbered_rows();
  std::vector<char> one(ROW), two(2 * ROW);
  model.read({slice("w", 9, 1)}, {one.data()});
  CHECK(one.front() == 9 && one.back() == 9);

  uint64_t told = 0;
  libpool::read_options options;
  options.progress = [&](uint64_t bytes_read) { return told = bytes_read, true; };
  model.read({slice("w", 3, 1), slice("w", 30)}, {one.data(), two.data()}, options);
  CHECK(one.back() == 3 && two.front() == 30 && two.back() == 31 && told == 3 * ROW);

  auto unpaired = FAILURE(model.read({slice("w", 0, 1), slice("w", 1, 1)}, {one.data()}, {}, sink));
  CHECK_CONTAINS(unpaired.what(), "one address for each slice");
  auto unknown = FAILURE(model.read({slice("v")}, {one.data()}, {}, sink));
  CHECK_CONTAINS(unknown.what(), "nearest name is \"w\"");
  options.loader_threads = SIZE_MAX;
  CHECK(FAILURE(model.read({slice("w", 0, 1)}, {one.data()}, options, sink)).code() ==
        errc::invalid_argument);
}

TEST(a_reads_progress_can_stop_it) {
  libpool::model model = numbered_rows();
  std::vector<char> row(ROW);
  libpool::read_options options;
  auto read = [&] { return FAILURE(model.read({slice("w", 0, 1)}, {row.data()}, options, sink)); };
  options.progress = [](uint64_t) { return false; };
  CHECK(read().code() == errc::callback);
#ifdef __cpp_exceptions
  options.progress = [](uint64_t) -> bool { throw std::runtime_error("interrupted"); };
  libpool::error failure = read();
  CHECK(failure.code() == errc::callback && failure.cause());
  CHECK_CONTAINS(failure.what(), "model::read: the progress callback threw: interrupted");
#endif
}

}  // namespace weights_tests
