// Exceptions, codes and resources mean the same on both sides of a shared library's edge, even
// under -fvisibility=hidden.
#include "plugin.hpp"

int main() {
  libpool::pool pool;
  if (*resource_from_plugin(pool.get()) != *pool.resource()) return 1;
  try {
    fail_in_plugin();
  } catch (const libpool::system_error &failure) {
    return failure.code() == libpool::errc::invalid_argument ? 0 : 2;
  }
  return 3;
}
