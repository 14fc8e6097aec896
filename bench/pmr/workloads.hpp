// Containers at work on any std::pmr resource.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <vector>

struct workload {
  const char *name;
  const char *operation;
  uint64_t operations;
  bool is_threaded;
  // Does that many operations and frees everything. Returns a checksum of what the containers held.
  uint64_t (*run)(std::pmr::memory_resource *resource, uint64_t operations);
};

extern const std::vector<workload> workloads;
