#include "pmr/workloads.hpp"

#include <list>
#include <map>
#include <string>
#include <thread>
#include <unordered_map>

#include "support/random.h"

namespace {

using resource_t = std::pmr::memory_resource;

constexpr uint32_t KEYS = 4096;

uint32_t draw(random_t &random, uint32_t min, uint32_t max) {
  return uniform(static_cast<uint32_t>(random_next(&random)), min, max);
}

uint64_t mix(uint64_t checksum, uint64_t value) { return checksum * 31 + value; }

template <class Map>
uint64_t toggle_keys(resource_t *resource, uint64_t operations) {
  random_t random{1};
  Map map(resource);
  uint64_t checksum = 0;
  for (uint64_t i = 0; i < operations; i++) {
    auto [entry, is_new] = map.try_emplace(draw(random, 0, KEYS - 1), i);
    checksum = mix(checksum, entry->second);
    if (!is_new) map.erase(entry);
  }
  return checksum;
}

uint64_t queue_nodes(resource_t *resource, uint64_t operations) {
  std::pmr::list<uint64_t> queue(KEYS, resource);
  uint64_t checksum = 0;
  for (uint64_t i = 0; i < operations; i++) {
    queue.push_back(i);
    checksum = mix(checksum, queue.front());
    queue.pop_front();
  }
  return checksum;
}

uint64_t build_and_drop(resource_t *resource, uint64_t operations) {
  constexpr uint64_t NODES = 100'000;
  uint64_t checksum = 0;
  for (uint64_t done = 0; done < operations; done += NODES) {
    std::pmr::list<uint64_t> list(resource);
    for (uint64_t i = 0; i < NODES; i++) list.push_back(done + i);
    for (uint64_t value : list) checksum = mix(checksum, value);
  }
  return checksum;
}

uint64_t grow_vectors(resource_t *resource, uint64_t operations) {
  random_t random{2};
  std::pmr::vector<std::pmr::vector<uint32_t>> vectors(KEYS, resource);
  uint64_t checksum = 0;
  for (uint64_t i = 0; i < operations; i++) {
    std::pmr::vector<uint32_t> grown(resource);
    for (uint32_t left = draw(random, 1, 64); left > 0; left--) grown.push_back(left);
    grown.swap(vectors[draw(random, 0, KEYS - 1)]);
    checksum = mix(checksum, grown.empty() ? 0 : grown.front() + grown.back());
  }
  return checksum;
}

// Every string is too long to fit inside its object.
uint64_t replace_strings(resource_t *resource, uint64_t operations) {
  random_t random{3};
  std::pmr::vector<std::pmr::string> strings(KEYS, resource);
  uint64_t checksum = 0;
  for (uint64_t i = 0; i < operations; i++) {
    std::pmr::string text(draw(random, 24, 256), static_cast<char>('a' + i % 26), resource);
    text.swap(strings[draw(random, 0, KEYS - 1)]);
    checksum = mix(checksum, text.empty() ? 0 : text.size() + text.front() + text.back());
  }
  return checksum;
}

uint64_t replace_strings_on_two_threads(resource_t *resource, uint64_t operations) {
  uint64_t theirs = 0;
  std::thread other([&] { theirs = replace_strings(resource, operations / 2); });
  uint64_t mine = replace_strings(resource, operations / 2);
  other.join();
  return mix(mine, theirs);
}

}  // namespace

const std::vector<workload> workloads = {
    {"map", "insert or erase a random key", 300'000, false,
     toggle_keys<std::pmr::map<uint32_t, uint64_t>>},
    {"unordered_map", "the same", 1'000'000, false,
     toggle_keys<std::pmr::unordered_map<uint32_t, uint64_t>>},
    {"list", "push one node and pop another", 1'000'000, false, queue_nodes},
    {"build", "one node of a list of 100,000, built and dropped", 1'000'000, false, build_and_drop},
    {"vectors", "grow one to at most 64 elements, drop another", 100'000, false, grow_vectors},
    {"strings", "replace a random one, of 24 to 256 B", 500'000, false, replace_strings},
    {"threads", "the same on two threads", 500'000, true, replace_strings_on_two_threads},
};
