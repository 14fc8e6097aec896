#pragma once

#include <pool.hpp>

[[gnu::visibility("default")]] void fail_in_plugin();
[[gnu::visibility("default")]] std::pmr::memory_resource *resource_from_plugin(pool_t *pool);
