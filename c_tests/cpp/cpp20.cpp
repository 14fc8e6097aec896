#include "support/fixtures.hpp"

#if __cplusplus >= 202002L
#include <span>

TEST(options_take_designated_initializers_and_spans_become_standard) {
  libpool::pool plain({.name = "frames", .limit = MIB});
  libpool::pool placed(libpool::provider::os({.huge_pages = PROVIDER_HUGE_PAGES_NONE}),
                       {.limit = MIB});
  CHECK(ALLOCATION_FAILURE(plain.allocate(2 * MIB, sink)).code() == errc::limit_exceeded);
  CHECK(ALLOCATION_FAILURE(placed.allocate(2 * MIB, sink)).code() == errc::limit_exceeded);

  libpool::pipeline stages(file_with("abc"), {.slots = 1});
  auto held = stages.acquire();
  std::span<const char> data = held.part<char>("data");
  CHECK(data.size() == 3 && data.back() == 'c');
}
#endif
