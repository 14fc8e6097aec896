// A shared library with its own copy of all that pool.hpp defines.
#include "plugin.hpp"

void fail_in_plugin() { libpool::pool_ref().trim(); }

std::pmr::memory_resource *resource_from_plugin(pool_t *pool) {
  static libpool::memory_resource resource(pool);
  return &resource;
}
