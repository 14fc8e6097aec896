// What arrow::MemoryPool promises, with Arrow's own pool to say what the counts should be.
#include <random>

#include "c_tests/cpp/support/fixtures.hpp"
#include "examples/arrow/memory_pool.hpp"

struct buffer {
  uint8_t *data = nullptr;
  int64_t size = 0;
};

static void check_same_counts(arrow::MemoryPool &ours, arrow::MemoryPool &theirs) {
  CHECK_EQ(ours.bytes_allocated(), theirs.bytes_allocated());
  CHECK_EQ(ours.max_memory(), theirs.max_memory());
  CHECK_EQ(ours.total_bytes_allocated(), theirs.total_bytes_allocated());
  CHECK_EQ(ours.num_allocations(), theirs.num_allocations());
}

// Allocates, resizes or frees, and checks the alignment and the contents.
static void change(arrow::MemoryPool &memory, buffer &held, int64_t size, int64_t alignment,
                   uint8_t mark) {
  if (held.data && size % 5 == 1) {
    memory.Free(held.data, held.size, alignment);
    held = {};
    return;
  }
  CHECK((held.data ? memory.Reallocate(held.size, size, alignment, &held.data)
                   : memory.Allocate(size, alignment, &held.data))
            .ok());
  CHECK(held.data);
  // Arrow's own pools give every empty buffer one address.
  if (size > 0) CHECK_EQ(reinterpret_cast<uintptr_t>(held.data) % alignment, 0);
  int64_t kept = std::min(size, held.size);
  CHECK(kept == 0 || (held.data[0] == mark && !memcmp(held.data, held.data + 1, kept - 1)));
  memset(held.data, mark, held.size = size);
}

TEST(buffers_keep_their_alignment_and_are_counted_as_arrow_counts_them) {
  LibpoolMemoryPool ours{libpool::pool()};
  auto theirs = arrow::MemoryPool::CreateDefault();
  buffer our_buffers[64], their_buffers[64];
  std::mt19937 random;
  for (int step = 0; step < 20000; step++) {
    note("step %d", step);
    size_t i = random() % 64;
    int64_t scale = int64_t(1) << random() % 21, size = random() % scale, alignment = 64 << i % 8;
    change(ours, our_buffers[i], size, alignment, i);
    change(*theirs, their_buffers[i], size, alignment, i);
    check_same_counts(ours, *theirs);
  }
}

TEST(a_failure_says_why_and_changes_nothing) {
  LibpoolMemoryPool memory(libpool::pool({"arrow", 8 * MIB}));
  uint8_t *data;
  CHECK(memory.Allocate(100, &data).ok());
  uint8_t *before = data, foreign;
  arrow::Status status = memory.Reallocate(100, 9 * MIB, &data);
  CHECK(status.IsOutOfMemory());
  CHECK_CONTAINS(status.message().c_str(), "limit of 8 MiB");
  CHECK(memory.Allocate(INT64_MAX, &data).IsOutOfMemory());
  CHECK(memory.Allocate(-1, &data).IsInvalid() && memory.Reallocate(100, -1, &data).IsInvalid());
  CHECK(memory.Allocate(1, 48, &data).IsInvalid() && memory.Allocate(1, -64, &data).IsInvalid());
  memory.Free(&foreign, 1);
  CHECK_EQ(data, before);
  CHECK(memory.bytes_allocated() == 100 && memory.max_memory() == 100);
  CHECK_EQ(memory.num_allocations(), 1);
  for (int frees = 0; frees < 2; frees++) memory.Free(data, 100);
  CHECK_EQ(memory.bytes_allocated(), 0);
}

TEST(threads_lose_no_count) {
  constexpr int64_t EACH = 50000;
  LibpoolMemoryPool memory{libpool::pool()};
  std::vector<uint8_t *> buffers(4 * EACH);
  auto on_four_threads = [&](auto action) {
    std::vector<std::jthread> threads;
    for (auto from = buffers.begin(); from != buffers.end(); from += EACH) {
      threads.emplace_back([=] { std::for_each(from, from + EACH, action); });
    }
  };
  on_four_threads([&](uint8_t *&data) { CHECK(memory.Allocate(10, &data).ok()); });
  on_four_threads([&](uint8_t *data) { memory.Free(data, 10); });
  CHECK_EQ(memory.max_memory(), 4 * EACH * 10);
  CHECK_EQ(memory.num_allocations(), 4 * EACH);
  CHECK_EQ(memory.bytes_allocated(), 0);
  CHECK_EQ(live_blocks(memory.pool()), 0);
}

TEST(unused_memory_is_released) {
  libpool::allow_background_thread(false);
  LibpoolMemoryPool memory{libpool::pool()};
  uint8_t *data;
  CHECK(memory.Allocate(MIB, &data).ok());
  memory.Free(data, MIB);
  CHECK_GT(memory.pool().stats().reserved_bytes, 0);
  memory.ReleaseUnused();
  CHECK_EQ(memory.pool().stats().reserved_bytes, 0);
}
