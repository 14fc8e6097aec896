#include "support/fixtures.hpp"

template <class Owner>
constexpr bool moves_only =
    std::is_nothrow_move_constructible_v<Owner> && std::is_nothrow_move_assignable_v<Owner> &&
    !std::is_copy_constructible_v<Owner> && !std::is_copy_assignable_v<Owner>;
static_assert(moves_only<libpool::provider> && moves_only<libpool::pool>);
static_assert(moves_only<libpool::pipeline> && moves_only<libpool::held_stage>);

// Each would borrow from an owner that is about to go.
static_assert(!std::is_constructible_v<libpool::pool_ref, libpool::pool>);
static_assert(!std::is_assignable_v<libpool::pool_ref &, libpool::pool>);
static_assert(!std::is_constructible_v<libpool::allocator<int>, libpool::pool>);
static_assert(!std::is_constructible_v<libpool::memory_resource, libpool::pool>);
static_assert(!std::is_assignable_v<libpool::provider_ref &, libpool::provider>);

TEST(a_pool_allocates_in_every_way) {
  using namespace libpool;
  pool pool;
  auto *zeros = static_cast<char *>(pool.allocate_zeroed(100, 10));
  CHECK_EQ(std::count(zeros, zeros + 1000, 0), 1000);
  strcpy(zeros, "kept");
  void *grown = pool.reallocate(zeros, MIB);
  CHECK_TEXT(static_cast<char *>(grown), "kept");
  CHECK_GE(pool.usable_size(grown), MIB);
  CHECK_EQ(pool.usable_size(pool.allocate(100)), pool.good_size(100));
  CHECK_EQ(reinterpret_cast<uintptr_t>(pool.allocate_aligned(1, 64 * KIB)) % (64 * KIB), 0);
  CHECK_EQ(live_blocks(pool), 3);

  pool.reset();
  CHECK_EQ(live_blocks(pool), 0);
  pool.trim();
  CHECK_EQ(pool.stats().reserved_bytes, 0);
  pool.set_limit(MIB);
  CHECK(ALLOCATION_FAILURE(pool.allocate(2 * MIB, sink)).code() == errc::limit_exceeded);
  CHECK_EQ(pool.counters().limit, MIB);
  CHECK_GT(libpool::failure_count(errc::limit_exceeded), 0);
  CHECK_EQ(libpool::failure_count(errc::panic), 0);
  pool.set_limit_percent(50);
  CHECK_GT(pool.counters().limit, MIB);
}

TEST(every_failed_allocation_is_a_bad_alloc) {
  libpool::pool pool;
  int foreign;
  CHECK(ALLOCATION_FAILURE(pool.allocate_aligned(1, 3, sink)).code() == errc::invalid_alignment);
  CHECK(ALLOCATION_FAILURE(pool.allocate_zeroed(SIZE_MAX, 2, sink)).code() == errc::out_of_memory);
  CHECK(ALLOCATION_FAILURE(pool.reallocate(&foreign, 1, sink)).code() == errc::invalid_pointer);
}

TEST(a_pools_options_reach_the_library) {
  auto data = libpool::provider::os();
  auto metadata = libpool::provider::os();
  libpool::pool_options options;
  options.metadata_provider = metadata;
  options.chunk_size = 8 * MIB;
  libpool::pool pool(data, options);

  pool_block_info_t info{};
  info.struct_size = sizeof info;
  CHECK_OK(pool_get_block_info(pool.allocate(1), &info));
  CHECK_EQ(info.chunk_size, 8 * MIB);
  CHECK(pool.provider() == data && pool.provider() != metadata);
  provider_t *used;
  CHECK_OK(pool_get_metadata_provider(pool.get(), &used));
  CHECK_EQ(used, metadata.get());
}

TEST(a_pool_that_cannot_be_created_is_empty) {
  libpool::pool_options options;
  auto shared = libpool::provider::shared_memory();
  options.metadata_provider = shared;
  auto failure = FAILURE(CHECK(!libpool::pool(options, sink)));
  CHECK_CONTAINS(failure.what(), "pool_create");
}

TEST(a_provider_that_failed_does_not_become_os_memory) {
  std::error_code code;
  auto missing = libpool::provider::file("/no/such/folder/file", {}, code);
  CHECK(FAILURE(CHECK(!libpool::pool(missing, {}, sink))).code() == errc::invalid_argument);
}

TEST(moving_a_pool_moves_its_blocks_and_destroys_the_targets) {
  libpool::pool first, second;
  void *kept = first.allocate(1), *dropped = second.allocate(1);
  second = std::move(first);
  CHECK_EQ(pool_of(kept), second.get());
  CHECK(!pool_of(dropped));
  CHECK(!first);
  CHECK(FAILURE(first.trim(0, sink)).code() == errc::invalid_argument);
  CHECK(first.resource() == std::pmr::null_memory_resource());

  libpool::pool &same = second;
  second = std::move(same);
  CHECK_EQ(pool_of(kept), second.get());
  second.close();
  second.close();
  CHECK(!second && !pool_of(kept));
}

TEST(c_handles_are_adopted) {
  provider_t *provider;
  pool_t *pool;
  CHECK_OK(provider_create_os(nullptr, &provider));
  CHECK_OK(pool_create(provider, nullptr, &pool));
  void *block = libpool::pool_ref(pool).allocate(1);
  CHECK_EQ(pool_of(block), pool);
  {
    auto provider_owner = libpool::provider::adopt(provider);
    auto pool_owner = libpool::pool::adopt(pool);
    CHECK_EQ(pool_of(pool_owner.resource()->allocate(1)), pool);
  }
  CHECK(!pool_of(block));
  CHECK_FAILS(provider_destroy(provider), POOL_ERROR_INVALID_ARGUMENT);
  CHECK(!libpool::pool::adopt(nullptr));
}

static libpool::pool pool_that_cannot_give_back(libpool::pool_options pool_options = {}) {
  libpool::faulty_options options;
  options.calls = PROVIDER_CALL_FREE;
  options.result = errc::provider_specific;
  options.message = "the device is gone";
  libpool::pool pool(libpool::provider::faulty(nullptr, options), std::move(pool_options));
  (void)pool.allocate(1);
  return pool;
}

TEST(close_reports_what_a_destructor_leaves_to_the_handler) {
  auto failure = failure_of([](error_sink sink) {
    auto pool = pool_that_cannot_give_back();
    pool.close(sink);
    CHECK(!pool);
  });
  CHECK_TEXT(failure.native_message(), "the device is gone");

  std::string heard;
  auto hear = [](void *user, const exception_info_t *info) {
    *static_cast<std::string *>(user) = info->what;
  };
  exception_set_handler(hear, &heard);
  pool_that_cannot_give_back();
  CHECK_CONTAINS(heard.c_str(), "the device is gone");
}

TEST(close_reports_its_own_failure_and_not_one_in_a_callbacks_destructor) {
  libpool::pool_options options;
  std::shared_ptr<void> bad_free(&options, [](void *foreign) { pool_free(nullptr, foreign); });
  options.on_pressure = [kept = std::move(bad_free)](auto...) { return false; };
  auto pool = pool_that_cannot_give_back(std::exchange(options, {}));
  std::error_code code;
  pool.close(code);
  CHECK(code == errc::provider_specific);
  CHECK_EQ(exception_get_code(), POOL_ERROR_INVALID_POINTER);
}

TEST(a_parent_that_is_drawn_on_survives_close) {
  libpool::pool parent;
  libpool::pool child(libpool::provider::from_pool(parent));
  (void)child.allocate(1);
  CHECK(FAILURE(parent.close(sink)).code() == errc::invalid_state);
  CHECK_EQ(pool_of(parent.resource()->allocate(1)), parent.get());
  child.close();
  parent.close();
  CHECK(!parent);
}

static libpool::pool pressed_pool(decltype(libpool::pool_options::on_pressure) on_pressure) {
  libpool::pool_options options{"pressed", 4 * MIB};
  options.on_pressure = std::move(on_pressure);
  return libpool::pool(std::move(options));
}

TEST(a_parent_destroyed_too_soon_serves_its_child_and_drops_its_callback) {
  auto calls = std::make_shared<int>(0);
  auto parent = std::make_optional(pressed_pool([calls](auto...) { return ++*calls == 0; }));
  libpool::pool child(libpool::provider::from_pool(*parent));
  auto *text = strcpy(static_cast<char *>(child.allocate(8)), "kept");
  // What leaks by design, kept where the leak checker sees it.
  static std::pmr::memory_resource *volatile leaked;
  leaked = parent->resource();
  (void)leaked;
  parent.reset();

  CHECK_EQ(calls.use_count(), 1);
  CHECK(ALLOCATION_FAILURE(child.allocate(8 * MIB, sink)).code() == errc::limit_exceeded);
  CHECK_EQ(*calls, 0);
  CHECK_TEXT(text, "kept");
}

TEST(a_pressure_callback_makes_room_after_the_pool_has_moved) {
  void *cached = nullptr;
  auto first = pressed_pool([&](libpool::pool_ref pool, size_t size, std::error_code reason) {
    CHECK_EQ(size, 3 * MIB);
    CHECK(reason == errc::limit_exceeded);
    pool.deallocate(cached);
    return std::exchange(cached, nullptr) != nullptr;
  });
  libpool::pool pool = std::move(first);
  cached = pool.allocate(3 * MIB);
  CHECK(pool.allocate(3 * MIB) && !cached);
  auto failure = ALLOCATION_FAILURE(pool.allocate(3 * MIB, sink));
  CHECK_LACKS(failure.what(), "threw");
}

#ifdef __cpp_exceptions
TEST(what_a_pressure_callback_throws_joins_the_allocations_message) {
  auto pool = pressed_pool([](auto...) -> bool { throw std::logic_error("the cache is locked"); });
  auto failure = ALLOCATION_FAILURE(pool.allocate(8 * MIB, sink));
  CHECK(failure.code() == errc::limit_exceeded);
  CHECK_CONTAINS(failure.what(), "The pressure callback threw: the cache is locked");

  libpool::pool child(libpool::provider::from_pool(pool));
  failure = ALLOCATION_FAILURE(child.allocate(8 * MIB, sink));
  CHECK_CONTAINS(failure.what(), "the cache is locked");

  // A caller in C never collects it, and it must not go to the next failure.
  CHECK(!pool_malloc(pool.get(), 8 * MIB));
  CHECK(!limited_pool(MIB).allocate(8 * MIB, failure));
  CHECK_LACKS(failure.what(), "threw");
}
#endif

TEST(a_batch_is_allocated_whole_or_not_at_all) {
  auto pool = limited_pool(8 * MIB);
  std::vector<void *> blocks(100);
  pool.allocate_batch(48, blocks);
  CHECK_EQ(live_blocks(pool), 100);
  CHECK_EQ(pool.usable_size(blocks.back()), 48);

  void *too_many[9] = {};
  CHECK(ALLOCATION_FAILURE(pool.allocate_batch(MIB, too_many, sink)).code() == errc::limit_exceeded);
  pool.allocate_batch(MIB, {});
  CHECK_EQ(live_blocks(pool), 100);

  pool.deallocate_batch(std::as_const(blocks));
  CHECK_EQ(live_blocks(pool), 0);
  CHECK(FAILURE(pool.deallocate_batch({&pool, pool.allocate(1)}, sink)).code() ==
        errc::invalid_pointer);
  CHECK_EQ(live_blocks(pool), 0);
}

TEST(a_block_is_zeroed_and_grows_with_its_alignment) {
  libpool::pool pool;
  auto *block = static_cast<char *>(pool.allocate_zeroed_aligned(3, 100, 4 * MIB));
  CHECK_EQ(reinterpret_cast<uintptr_t>(block) % (4 * MIB), 0);
  CHECK_EQ(std::count(block, block + 300, 0), 300);
  strcpy(block, "kept");
  block = static_cast<char *>(pool.reallocate_aligned(block, 5 * MIB, 64 * MIB));
  CHECK_EQ(reinterpret_cast<uintptr_t>(block) % (64 * MIB), 0);
  CHECK_GE(pool.usable_size(block), 5 * MIB);
  CHECK(ALLOCATION_FAILURE(pool.reallocate_aligned(block, 1, 3, sink)).code() ==
        errc::invalid_alignment);
  CHECK(ALLOCATION_FAILURE(pool.allocate_zeroed_aligned(SIZE_MAX, 2, 64, sink)).code() ==
        errc::out_of_memory);
  CHECK_TEXT(block, "kept");
}
