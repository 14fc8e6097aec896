// Prints what consumer.c does, after using a container and catching an exception from pool.hpp.
#include <pool.hpp>

int main() {
  libpool::pool pool;
  std::pmr::vector<int> numbers(1000, 7, pool.resource());
  if (pool.stats().live_blocks != 1) return 1;
  try {
    numbers.reserve(numbers.max_size());
    return 2;
  } catch (const libpool::bad_alloc &failure) {
    if (failure.backtrace().empty()) return 3;
  }
  void *block = pool.allocate(100);
  if (POOL_CHECK(pool_free(pool.get(), block))) return 4;
  std::printf("%s %s\n", pool_get_version(), pool_result_name(pool_free(pool.get(), block)));
}
