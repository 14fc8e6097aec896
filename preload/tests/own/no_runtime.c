// The operators in a program that has loaded no C++ runtime.
#include <dlfcn.h>
#include <sys/resource.h>

#include "preload.h"

TEST(a_double_delete_is_reported) {
  void *(*create)(size_t) = find_symbol(RTLD_DEFAULT, "_Znwm");
  void (*destroy)(void *, size_t) = find_symbol(RTLD_DEFAULT, "_ZdlPvm");
  take_stderr();
  void *block = create(48);
  destroy(block, 48);
  destroy(block, 48);
  const char *said = take_stderr();
  CHECK_CONTAINS(said, text("libpool: operator delete(%p): ", block));
  CHECK_CONTAINS(said, "is already free.\n  #0 a_double_delete_is_reported at ");
  CHECK(!dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD));
}

SCENE(fail_with_no_room_to_load_one) {
  void *(*throwing)(size_t) = find_symbol(RTLD_DEFAULT, "_Znwm");
  void *(*nothrow)(size_t, void *) = find_symbol(RTLD_DEFAULT, "_ZnwmRKSt9nothrow_t");
  size_t most = mapped_bytes();
  CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){most, most}), 0);
  CHECK_EQ(nothrow(GIB, &most), NULL);
  fputs("nothrow gave NULL\n", stderr);
  throwing(GIB);
}

TEST(a_throwing_form_never_gives_null) {
  CHECK_TEXT(play_until(SIGABRT, fail_with_no_room_to_load_one),
             "nothrow gave NULL\n"
             "libpool: operator new has no memory, and no C++ runtime to throw std::bad_alloc\n");
}
