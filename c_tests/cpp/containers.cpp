#include "support/fixtures.hpp"

template <class T>
using pool_vector = std::vector<T, libpool::allocator<T>>;

struct alignas(4096) page_aligned {
  char byte = 7;
};

static bool is_aligned(const void *address, size_t alignment) {
  return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

TEST(pmr_containers_live_in_the_pool_even_after_it_moves) {
  libpool::pool first, pool;
  {
    std::pmr::map<int, std::pmr::string> names(first.resource());
    names[1].assign(100, 'a');
    pool = std::move(first);
    names[2].assign(100, 'b');
    CHECK_EQ(pool_of(names[1].data()), pool.get());
    CHECK_EQ(live_blocks(pool), 4);
  }
  CHECK_EQ(live_blocks(pool), 0);
}

TEST(the_resource_honours_every_alignment) {
  libpool::pool pool;
  for (size_t alignment = 1; alignment <= 4 * MIB; alignment *= 2) {
    for (size_t size : {0, 1, 24, 5000}) {
      note("%zu bytes aligned to %zu", size, alignment);
      void *first = pool.resource()->allocate(size, alignment);
      void *second = pool.resource()->allocate(size, alignment);
      CHECK(first != second && is_aligned(first, alignment) && is_aligned(second, alignment));
      pool.resource()->deallocate(first, size, alignment);
      pool.resource()->deallocate(second, size, alignment);
    }
  }
  CHECK_EQ(live_blocks(pool), 0);
}

TEST(resources_are_equal_if_their_pool_is_the_same) {
  libpool::pool pool, other;
  libpool::memory_resource borrowed(pool.get());
  CHECK(borrowed == *pool.resource() && *pool.resource() == borrowed);
  CHECK(borrowed != *other.resource());
  CHECK(borrowed != *std::pmr::new_delete_resource());
  CHECK(*std::pmr::new_delete_resource() != borrowed);

  // Laid out as ours is, with the same pool.
  struct lookalike : std::pmr::memory_resource {
    pool_t *pool;
    void *do_allocate(size_t, size_t) override { abort(); }
    void do_deallocate(void *, size_t, size_t) override {}
    bool do_is_equal(const memory_resource &) const noexcept override { return false; }
  } stranger;
  stranger.pool = pool.get();
  CHECK(borrowed != stranger);

  std::pmr::vector<int> from({1, 2, 3}, &borrowed), to(pool.resource());
  int *elements = from.data();
  to = std::move(from);
  CHECK_EQ(to.data(), elements);
}

TEST(threads_share_a_resource) {
  libpool::pool pool;
  std::pmr::list<int> lists[2] = {std::pmr::list<int>(pool.resource()),
                                  std::pmr::list<int>(pool.resource())};
  auto fill = [&](int which) { lists[which].assign(10000, which); };
  std::thread other(fill, 1);
  fill(0);
  other.join();
  CHECK_EQ(std::count(lists[1].begin(), lists[1].end(), 1), 10000);
  CHECK_EQ(live_blocks(pool), 20000);
  lists[1].clear();
  CHECK_EQ(live_blocks(pool), 10000);
}

TEST(a_copy_keeps_its_pool_and_a_move_or_swap_takes_the_others) {
  libpool::pool first, second;
  {
    pool_vector<int> source({1, 2, 3}, first), target(second);
    pool_vector<int> copy = source;
    CHECK_EQ(pool_of(copy.data()), first.get());

    target = source;
    CHECK(target == source);
    CHECK_EQ(pool_of(target.data()), second.get());

    int *elements = source.data();
    swap(source, target);
    CHECK_EQ(target.data(), elements);
    source.resize(1000);
    target.resize(1000);
    CHECK(pool_of(source.data()) == second.get() && pool_of(target.data()) == first.get());

    elements = source.data();
    target = std::move(source);
    CHECK(target.data() == elements && target.get_allocator().pool().get() == second.get());
    // A container that was moved from still has a pool.
    source.assign(5, 0);
    CHECK_EQ(pool_of(source.data()), second.get());

    pool_vector<int> elsewhere(std::move(target), first);
    CHECK(pool_of(elsewhere.data()) == first.get() && elsewhere[2] == 3);
  }
  CHECK_EQ(live_blocks(first) + live_blocks(second), 0);
}

TEST(the_allocator_rebinds_and_takes_incomplete_and_over_aligned_types) {
  struct tree {
    pool_vector<tree> children;
  };
  libpool::pool pool, other;
  CHECK(libpool::allocator<int>(pool) == libpool::allocator<tree>(pool));
  CHECK(libpool::allocator<int>(pool) != libpool::allocator<tree>(other));
  {
    tree root{pool_vector<tree>(pool)};
    root.children.push_back({pool_vector<tree>(pool)});
    std::list<page_aligned, libpool::allocator<page_aligned>> pages(3, pool);
    for (auto &page : pages) CHECK(is_aligned(&page, 4096) && pool_of(&page) == pool.get());
    auto shared = std::allocate_shared<int>(libpool::allocator<int>(pool), 5);
    CHECK_EQ(live_blocks(pool), 5);
  }
  CHECK_EQ(live_blocks(pool), 0);
}

TEST(a_count_that_overflows_is_refused) {
  libpool::pool pool;
  libpool::allocator<uint64_t> allocator(pool);
  // Times eight, this wraps round to eight.
  size_t count = SIZE_MAX / 8 + 2;
  CHECK(ALLOCATION_FAILURE(allocator.allocate(count, sink)).code() == errc::out_of_memory);
  CHECK(ALLOCATION_FAILURE(libpool::allocate_unique<uint64_t[]>(sink, pool, count)).code() ==
        errc::out_of_memory);
  CHECK_EQ(live_blocks(pool), 0);
}

TEST(nothing_that_only_allocates_touches_the_memory) {
  libpool::pool pool(libpool::provider::custom(sealed_memory()));
  libpool::allocator<page_aligned> allocator(pool);
  allocator.deallocate(allocator.allocate(3), 3);
  pool.resource()->deallocate(pool.resource()->allocate(100), 100);
  {
    std::shared_ptr<void> block = libpool::allocate_unique_bytes(pool, 100, 1024);
    CHECK(is_aligned(block.get(), 1024));
    CHECK_EQ(live_blocks(pool), 1);
  }
  CHECK_EQ(live_blocks(pool), 0);
}

#ifdef __cpp_exceptions
TEST(a_container_that_cannot_grow_throws_and_keeps_its_elements) {
  auto pool = limited_pool(4 * MIB);
  std::pmr::vector<char> polymorphic(10, 'a', pool.resource());
  pool_vector<char> typed(10, 'b', pool);
  auto first = thrown_by<libpool::bad_alloc>([&] { polymorphic.resize(8 * MIB); });
  auto second = thrown_by<libpool::bad_alloc>([&] { typed.resize(8 * MIB); });
  CHECK(first.code() == errc::limit_exceeded && second.code() == errc::limit_exceeded);
  CHECK(polymorphic.back() == 'a' && typed.back() == 'b');
}
#endif
