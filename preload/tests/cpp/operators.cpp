// The twenty operators, which do the same with the preload as without.
#include <dlfcn.h>
#include <pool.h>
#include <sys/resource.h>

#include <initializer_list>

#include "forms.hpp"

#define _Noreturn __attribute__((noreturn))
extern "C" {
#include "preload.h"
}

#define FOR_EACH_FORM(form)      \
  for (const Form &form : FORMS) \
    if (note("%s", form.name); true)

static const size_t TOO_LARGE = size_t{1} << 60;
static int calls;

static bool is_refused(const Form &form, size_t size) {
  try {
    return !form.create(size, 64) && !form.throws;
  } catch (const std::bad_alloc &) {
    return form.throws;
  }
}

static void limit_addresses(size_t more) {
  rlimit limit = {mapped_bytes() + more, RLIM_INFINITY};
  CHECK_EQ(setrlimit(RLIMIT_AS, &limit), 0);
}

TEST(come_from_the_preload_if_malloc_does) {
  bool is_preloaded = !strcmp(file_of("malloc"), "libpool_malloc.so");
  for (const char *symbol : {"_Znwm", "_ZdaPvmSt11align_val_t"}) {
    CHECK_EQ(!strcmp(file_of(symbol), "libpool_malloc.so"), is_preloaded);
  }
}

TEST(every_form_gives_distinct_aligned_blocks) {
  FOR_EACH_FORM(form) {
    for (size_t size : {size_t{0}, size_t{1}, size_t{100}, 5 * KIB, 300 * KIB}) {
      for (size_t alignment : {size_t{1}, size_t{32}, 4 * KIB, MIB}) {
        void *blocks[8];
        for (void *&block : blocks) {
          block = memset(BLOCK(form.create(size, alignment)), &block - blocks, size);
          CHECK_EQ((uintptr_t)block % (form.is_aligned ? alignment : 16), 0);
        }
        CHECK_NE(blocks[0], blocks[1]);
        for (void *&block : blocks) {
          CHECK(is_filled(block, size, &block - blocks));
          form.destroy(block, size, alignment);
        }
      }
    }
  }
}

TEST(every_form_frees) {
  FOR_EACH_FORM(form) {
    for (size_t size : {2 * KIB, MIB}) {
      size_t before = live_bytes();
      for (int i = 0; i < 100; i++) form.destroy(form.create(size, 16), size, 16);
      form.destroy(nullptr, size, 16);
      CHECK_EQ(live_bytes(), before);
    }
  }
}

// Undefined, but programs do it.
TEST(new_and_malloc_share_a_heap) {
  take_stderr();
  size_t before = live_bytes();
  free(HIDDEN(operator new(MIB)));
  operator delete(HIDDEN(malloc(MIB)));
  CHECK_EQ(live_bytes(), before);
  CHECK_TEXT(take_stderr(), "");
}

TEST(a_failure_throws_or_gives_null) { FOR_EACH_FORM(form) CHECK(is_refused(form, TOO_LARGE)); }

TEST(the_handler_is_called_until_it_gives_up) {
  FOR_EACH_FORM(form) {
    calls = 0;
    std::set_new_handler([] {
      if (++calls == 3) std::set_new_handler(nullptr);
    });
    CHECK(is_refused(form, TOO_LARGE));
    CHECK_EQ(calls, 3);
  }
}

TEST(what_the_handler_throws_reaches_the_caller) {
  struct Mine : std::bad_alloc {};
  std::set_new_handler([] { throw Mine(); });
  FOR_EACH_FORM(form) {
    try {
      CHECK(!form.create(TOO_LARGE, 64) && !form.throws);
    } catch (const Mine &) {
      CHECK(form.throws);
    }
  }
}

TEST(the_handler_may_end_the_thread) {
  struct Counted {
    ~Counted() { calls++; }
  };
  std::set_new_handler([] { pthread_exit(nullptr); });
  auto allocate = [](void *) {
    Counted counted;
    return operator new(hidden(TOO_LARGE));
  };
  run_on_stack_of(MIB, allocate, nullptr);
  CHECK_EQ(calls, 1);
}

TEST(the_handler_may_make_room) {
  static char *reserve;
  std::set_new_handler([] {
    CHECK_EQ(++calls, 1);
    delete[] reserve;
  });
  limit_addresses(400 * MIB);
  FOR_EACH_FORM(form) {
    calls = 0;
    reserve = new char[256 * MIB];
    form.destroy(BLOCK(form.create(256 * MIB, 64)), 256 * MIB, 64);
    CHECK_EQ(calls, 1);
  }
}

SCENE(use_every_byte) {
  limit_addresses(8 * MIB);
  for (size_t size = MIB; size > 0; size /= 2) {
    while (malloc(size)) continue;
  }
  FOR_EACH_FORM(form) CHECK(is_refused(form, 100));
}

TEST(the_first_failure_may_find_no_memory_at_all) {
  CHECK_TEXT(play(use_every_byte), "");
  CHECK_TEXT(play(use_every_byte, "POOL_MALLOC_LIMIT=2M"), "");
}

TEST(a_failure_leaves_the_programs_dlerror) {
  CHECK(!dlsym(RTLD_DEFAULT, "no_such_symbol"));
  CHECK(is_refused(FORMS[0], TOO_LARGE));
  CHECK_CONTAINS(dlerror(), "no_such_symbol");
}

static void *fail_once(void *) {
  calls += is_refused(FORMS[0], TOO_LARGE);
  return nullptr;
}

// The plugin's constructor calls this, under the loader's lock.
extern "C" void while_loading() { run_on_stack_of(MIB, fail_once, nullptr); }

TEST(a_failure_does_not_wait_for_the_loader) {
  BLOCK(dlopen("plugin.so", RTLD_NOW));
  CHECK_EQ(calls, 1);
}

TEST(thread_local_destructors_allocate) {
  struct Late {
    char *block = new char[100];
    ~Late() {
      delete[] block;
      churn(++calls);
    }
  };
  for (int i = 0; i < 50; i++) {
    on_new_thread([](void *) { static thread_local Late late; }, nullptr);
  }
  CHECK_EQ(calls, 50);
}
