// Built with -fno-exceptions and linked first, so that the linker would prefer its copies of the
// header's functions if it could.
#include <pool.hpp>

std::error_code fail_in_another_file(pool_t *pool) {
  std::error_code code;
  (void)libpool::pool_ref(pool).allocate(SIZE_MAX, code);
  return code;
}
