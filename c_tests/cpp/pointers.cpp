#include "support/fixtures.hpp"

// Writes down its construction and destruction, and throws in place of the one numbered throw_at.
struct tracked {
  static inline std::string log;
  static inline char next = 'a', throw_at = 0;
  char letter = next++;

  tracked() {
#ifdef __cpp_exceptions
    if (letter == throw_at) throw std::length_error("from a constructor");
#endif
    log += letter;
  }
  ~tracked() { log += static_cast<char>(toupper(letter)); }
};

struct left_base {
  virtual ~left_base() = default;
  long left = 1;
};
struct right_base {
  virtual ~right_base() = default;
  long right = 2;
};
struct virtual_base {
  virtual ~virtual_base() = default;
};
struct derived : left_base, right_base, virtual virtual_base {
  tracked member;
};

struct plain_base {};
struct plain_derived : plain_base {};
// Neither could be freed rightly.
static_assert(
    !std::is_convertible_v<libpool::unique_ptr<plain_derived>, libpool::unique_ptr<plain_base>>);
static_assert(!std::is_convertible_v<libpool::unique_ptr<derived>, libpool::unique_ptr<void>>);
static_assert(sizeof(libpool::unique_ptr<derived>) == 2 * sizeof(void *));

TEST(allocate_unique_forwards_and_its_pointer_destroys) {
  libpool::pool pool;
  {
    auto pair = libpool::allocate_unique<std::pair<std::unique_ptr<int>, char>>(
        pool, std::make_unique<int>(5), 'x');
    CHECK(*pair->first == 5 && pair->second == 'x');
    CHECK_EQ(pool_of(pair.get()), pool.get());
    libpool::unique_ptr<const tracked> constant = libpool::allocate_unique<tracked>(pool);
    CHECK_EQ(*libpool::allocate_unique<const int>(pool, 3), 3);
  }
  CHECK_TEXT(tracked::log.c_str(), "aA");
  CHECK_EQ(live_blocks(pool), 0);
}

TEST(a_pointer_to_any_base_frees_the_whole_block) {
  libpool::pool pool;
  auto whole = libpool::allocate_unique<derived>(pool);
  void *block = whole.get();
  libpool::unique_ptr<right_base> right = std::move(whole);
  CHECK_NE(right.get(), block);
  right.reset(libpool::allocate_unique<derived>(pool).release());
  CHECK_EQ(live_blocks(pool), 1);
  right = nullptr;

  libpool::unique_ptr<const virtual_base> shared_base = libpool::allocate_unique<derived>(pool);
  shared_base = nullptr;
  CHECK_TEXT(tracked::log.c_str(), "abABcC");
  CHECK_EQ(live_blocks(pool), 0);
}

TEST(arrays_are_value_initialized_and_destroyed_in_reverse) {
  libpool::pool pool;
  libpool::allocate_unique<tracked[]>(pool, 3);
  CHECK_TEXT(tracked::log.c_str(), "abcCBA");

  // Enough rounds to meet blocks that an earlier one wrote to.
  for (int round = 0; round < 1000; round++) {
    auto numbers = libpool::allocate_unique<int[]>(pool, 100);
    CHECK_EQ(std::count(&numbers[0], &numbers[0] + 100, 0), 100);
    std::fill_n(numbers.get(), numbers.get_deleter().size(), -1);
  }
  libpool::unique_ptr<const int[]> empty = libpool::allocate_unique<int[]>(pool, 0);
  std::shared_ptr<tracked[]> shared = libpool::allocate_unique<tracked[]>(pool, 1);
  CHECK_EQ(live_blocks(pool), 2);
  empty = nullptr;
  shared = nullptr;
  CHECK_EQ(live_blocks(pool), 0);
}

TEST(allocate_shared_takes_one_block_until_the_last_weak_pointer_goes) {
  struct node : tracked, std::enable_shared_from_this<node> {};
  libpool::pool pool;
  auto shared = libpool::allocate_shared<node>(pool);
  std::weak_ptr<node> weak = shared->shared_from_this();
  CHECK_EQ(pool_of(shared.get()), pool.get());
  shared = nullptr;
  CHECK_TEXT(tracked::log.c_str(), "aA");
  CHECK_EQ(live_blocks(pool), 1);
  weak.reset();
  CHECK_EQ(live_blocks(pool), 0);
  CHECK_EQ(*libpool::allocate_shared<const char>(pool, 'x'), 'x');
}

template <size_t Alignment>
static void check_made_aligned(libpool::pool &pool) {
  struct alignas(Alignment) aligned {
    char bytes[Alignment];
  };
  auto single = libpool::allocate_unique<aligned>(pool);
  auto array = libpool::allocate_unique<aligned[]>(pool, 3);
  auto shared = libpool::allocate_shared<aligned>(pool);
  std::error_code code;
  auto with_sink = libpool::allocate_shared<aligned>(code, pool);
  for (aligned *object : {single.get(), array.get(), shared.get(), with_sink.get()}) {
    CHECK_EQ(reinterpret_cast<uintptr_t>(object) % Alignment, 0);
    CHECK_EQ(pool_of(&object->bytes[Alignment - 1]), pool.get());
  }
}

TEST(over_aligned_objects_are_aligned) {
  libpool::pool pool;
  check_made_aligned<16>(pool);
  check_made_aligned<32>(pool);
  check_made_aligned<4096>(pool);
  CHECK_EQ(live_blocks(pool), 0);
}

// A second allocation would have no sink.
template <class T>
static void check_shared_allocates_once() {
  libpool::custom_options options;
  options.flags = PROVIDER_FLAG_HOST_ACCESSIBLE | PROVIDER_FLAG_CHUNK_PER_BLOCK;
  struct counting_memory {
    int calls = 0;
    void *alloc(size_t size, size_t) { return calls++, aligned_alloc(4096, size); }
    void free(void *memory, size_t) { std::free(memory); }
  } memory;
  libpool::pool pool(libpool::provider::custom(&memory, options));
  std::error_code code;
  CHECK(libpool::allocate_shared<T>(code, pool));
  CHECK_EQ(memory.calls, 1);
}

TEST(allocate_shared_with_a_sink_guesses_the_control_blocks_size) {
  struct alignas(64) line {};
  check_shared_allocates_once<char>();
  check_shared_allocates_once<long double>();
  check_shared_allocates_once<line>();
}

TEST(nothing_is_constructed_if_there_is_no_memory) {
  libpool::pool pool(libpool::provider::faulty(nullptr));
  CHECK(ALLOCATION_FAILURE(CHECK(!libpool::allocate_unique<tracked>(sink, pool))));
  CHECK(ALLOCATION_FAILURE(CHECK(!libpool::allocate_unique<tracked[]>(sink, pool, 2))));
  CHECK(ALLOCATION_FAILURE(CHECK(!libpool::allocate_shared<tracked>(sink, pool))));
  CHECK(ALLOCATION_FAILURE(CHECK(!libpool::allocate_unique_bytes(pool, 1, 1, sink))));
  CHECK_TEXT(tracked::log.c_str(), "");
}

#ifdef __cpp_exceptions
TEST(a_constructor_that_throws_leaks_nothing) {
  libpool::pool pool;
  tracked::throw_at = 'c';
  thrown_by<std::length_error>([&] { libpool::allocate_unique<tracked[]>(pool, 5); });
  CHECK_TEXT(tracked::log.c_str(), "abBA");
  tracked::throw_at = tracked::next;
  thrown_by<std::length_error>([&] { libpool::allocate_unique<tracked>(pool); });
  tracked::throw_at = tracked::next;
  thrown_by<std::length_error>([&] { libpool::allocate_shared<tracked>(pool); });
  tracked::throw_at = tracked::next;
  std::error_code code;
  thrown_by<std::length_error>([&] { libpool::allocate_shared<tracked>(code, pool); });
  CHECK_EQ(live_blocks(pool), 0);
}
#endif
