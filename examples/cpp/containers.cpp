// Containers and smart pointers in a pool with a limit, and what happens at that limit.
#include <iostream>
#include <map>
#include <pool.hpp>

int main() {
  libpool::pool_options options;
  options.name = "index";
  options.limit = 16 << 20;
  libpool::pool pool(options);

  std::pmr::map<int, std::pmr::string> titles(pool.resource());
  titles[1] = "The node and this string are both in the pool";
  std::vector<float, libpool::allocator<float>> scores(1000, 0.5f, pool);
  auto histogram = libpool::allocate_unique<int[]>(pool, 256);
  auto total = libpool::allocate_shared<double>(pool, 0.0);
  if (pool.stats().live_blocks != 5) return 1;

  // With a sink, a failure does not throw.
  std::error_code code;
  if (pool.allocate(32 << 20, code) || code != libpool::errc::limit_exceeded) return 1;

  try {
    scores.resize(8 << 20);
  } catch (const libpool::bad_alloc &failure) {
    std::cout << failure.what() << '\n' << failure.backtrace() << '\n';
    return failure.code() == std::errc::not_enough_memory ? 0 : 1;
  }
  return 1;
}
