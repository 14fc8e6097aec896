// Times each workload on libpool and on the standard library's pools, and prints a Markdown table.
//
// Usage: pmr ROUNDS [ROW...]
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <optional>
#include <pool.hpp>
#include <string_view>
#include <thread>

#include "pmr/workloads.hpp"
#include "support/require.h"

namespace {

enum contender { LIBPOOL, SYNCHRONIZED, UNSYNCHRONIZED, CONTENDERS };

struct timing {
  double nanoseconds;  // for one operation
  uint64_t checksum;
};

// The warm-up takes the first page faults.
timing time_on(const workload &row, std::pmr::memory_resource *resource) {
  row.run(resource, row.operations / 4);
  auto start = std::chrono::steady_clock::now();
  uint64_t checksum = row.run(resource, row.operations);
  std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
  return {took.count() / row.operations, checksum};
}

timing time_on_a_fresh(contender which, const workload &row) {
  if (which == SYNCHRONIZED) {
    std::pmr::synchronized_pool_resource resource;
    return time_on(row, &resource);
  }
  if (which == UNSYNCHRONIZED) {
    std::pmr::unsynchronized_pool_resource resource;
    return time_on(row, &resource);
  }
  libpool::pool pool;
  timing result = time_on(row, pool.resource());
  REQUIRE(pool.stats().live_blocks == 0);
  return result;
}

// Each contender's best time, or infinity if it cannot run the row. They take turns to go first.
std::array<double, CONTENDERS> best_times(const workload &row, int rounds) {
  std::array<double, CONTENDERS> best;
  best.fill(INFINITY);
  std::optional<uint64_t> checksum;
  for (int round = 0; round < rounds; round++) {
    for (int turn = 0; turn < CONTENDERS; turn++) {
      auto which = static_cast<contender>((round + turn) % CONTENDERS);
      if (row.is_threaded && which == UNSYNCHRONIZED) continue;
      timing result = time_on_a_fresh(which, row);
      REQUIRE(result.checksum == checksum.value_or(result.checksum));
      checksum = result.checksum;
      best[which] = std::min(best[which], result.nanoseconds);
    }
  }
  return best;
}

// Returns the lower of the row's ratios.
double print_row(const workload &row, const std::array<double, CONTENDERS> &best) {
  printf("| `%s`: %s | %.1f ns |", row.name, row.operation, best[LIBPOOL]);
  for (double peer : {best[SYNCHRONIZED], best[UNSYNCHRONIZED]}) {
    if (std::isinf(peer)) {
      printf(" not thread-safe |");
    } else {
      printf(" %.1f ns, %.2fx |", peer, peer / best[LIBPOOL]);
    }
  }
  printf("\n");
  fflush(stdout);
  return std::min(best[SYNCHRONIZED], best[UNSYNCHRONIZED]) / best[LIBPOOL];
}

int usage() {
  fprintf(stderr, "Usage: pmr ROUNDS [ROW...]\nRows:");
  for (const workload &row : workloads) fprintf(stderr, " %s", row.name);
  fprintf(stderr, "\n");
  return EXIT_FAILURE;
}

}  // namespace

int main(int argc, char **argv) {
  int rounds = argc > 1 ? atoi(argv[1]) : 0;
  if (rounds < 1) return usage();
  std::vector<workload> rows;
  for (int i = 2; i < argc; i++) {
    auto is_named = [&](const workload &row) { return std::string_view(argv[i]) == row.name; };
    auto row = std::find_if(workloads.begin(), workloads.end(), is_named);
    if (row == workloads.end()) return usage();
    rows.push_back(*row);
  }
  if (rows.empty()) rows = workloads;

  // glibc's locks are cheaper until a second thread has run, which would tie a row to its place.
  std::thread([] {}).join();

  printf("Time for one operation, best of %d. A ratio is libpool's speed over that peer's.\n\n"
         "| Workload | libpool | synchronized_pool_resource | unsynchronized_pool_resource |\n"
         "|---|--:|--:|--:|\n",
         rounds);
  double lowest = INFINITY;
  for (const workload &row : rows) {
    lowest = std::min(lowest, print_row(row, best_times(row, rounds)));
  }
  printf("\nThe lowest ratio is %.2fx: %s.\n", lowest, lowest > 1 ? "ahead of both" : "NOT ahead");
}
