// The C++ that host.c loads.
#include <new>

extern "C" int use_objects_and_arrays() {
  int *one = new int(1), *many = new int[2]{0, 2};
  int sum = *one + many[1];
  delete one;
  delete[] many;
  return sum;
}

extern "C" int catch_bad_alloc() {
  static int calls;
  std::set_new_handler([] {
    calls++;
    std::set_new_handler(nullptr);
  });
  volatile std::size_t size = std::size_t{1} << 60;
  try {
    operator delete(operator new(size));
  } catch (const std::bad_alloc &) {
    return calls == 1 && !operator new(size, std::nothrow);
  }
  return false;
}
