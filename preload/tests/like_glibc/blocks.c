// The functions that give and take blocks.
#include <dlfcn.h>

#include "preload.h"

#define TOO_LARGE hidden(SIZE_MAX), hidden(SIZE_MAX - 4095), (size_t)1 << 63, (size_t)1 << 60

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), *__libc_valloc(size_t), *__libc_pvalloc(size_t);
void __libc_free(void *);

static void check_and_free(void *block, size_t size, size_t alignment) {
  CHECK_EQ((uintptr_t)BLOCK(block) % alignment, 0);
  CHECK_GE(malloc_usable_size(block), size);
  memset(block, 0xab, malloc_usable_size(block));
  free(block);
}

TEST(malloc_aligns_every_size_for_any_type) {
  for (size_t size = 0; size < 5000; size++) check_and_free(malloc(size), size, 16);
  FOR_EACH_KIND_OF_SIZE(size) check_and_free(malloc(size), size, 16);
}

TEST(empty_blocks_are_distinct) {
  void *blocks[] = {malloc(0),       malloc(0),           calloc(0, 8), calloc(8, 0),
                    realloc(NULL, 0), reallocarray(NULL, 0, 0), memalign(64, 0),
                    aligned_alloc(64, 0), valloc(0),      pvalloc(0)};
  for (size_t i = 0; i < COUNT(blocks); i++) {
    for (size_t j = 0; j < i; j++) CHECK_NE(blocks[i], blocks[j]);
  }
  for (size_t i = 0; i < COUNT(blocks); i++) check_and_free(blocks[i], 0, 16);
}

TEST(the_usable_size_is_the_blocks_own) {
  CHECK_EQ(malloc_usable_size(NULL), 0);
  FOR_EACH(size, 1, 24, 100, 3000, 70000, MIB + 1) {
    char *blocks[16];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = BLOCK(malloc(size));
    for (size_t i = 0; i < COUNT(blocks); i++) memset(blocks[i], i, malloc_usable_size(blocks[i]));
    for (size_t i = 0; i < COUNT(blocks); i++) {
      size_t usable = malloc_usable_size(blocks[i]);
      CHECK(is_filled(BLOCK(realloc(blocks[i], 3 * usable)), usable, i));
    }
  }
}

TEST(calloc_clears_used_memory) {
  FOR_EACH_KIND_OF_SIZE(size) {
    for (size_t round = 0; round < (size < MIB ? 2000 : 3); round++) {
      char *block = BLOCK(calloc(size / 8, 8));
      CHECK(is_filled(block, size, 0));
      free(memset(block, 0xff, size));
    }
  }
}

TEST(impossible_sizes_give_enomem) {
  FOR_EACH(size, TOO_LARGE) {
    CHECK_REFUSED(malloc(size), ENOMEM);
    CHECK_REFUSED(calloc(1, size), ENOMEM);
    CHECK_REFUSED(realloc(NULL, size), ENOMEM);
    CHECK_REFUSED(memalign(64, size), ENOMEM);
    CHECK_REFUSED(aligned_alloc(64, size), ENOMEM);
    CHECK_REFUSED(valloc(size), ENOMEM);
    CHECK_REFUSED(pvalloc(size), ENOMEM);
    void *out = UNTOUCHED;
    CHECK_EQ(posix_memalign(&out, 64, size), ENOMEM);
    CHECK_EQ(out, UNTOUCHED);
  }
}

TEST(products_that_wrap_give_enomem) {
  char *block = strcpy(BLOCK(malloc(8)), "kept");
  FOR_EACH(count, (size_t)1 << 63, ((size_t)1 << 63) + 8) {
    CHECK_REFUSED(calloc(count, 2), ENOMEM);
    CHECK_REFUSED(calloc(2, count), ENOMEM);
    CHECK_REFUSED(reallocarray(HIDDEN(block), count, 2), ENOMEM);
  }
  CHECK_TEXT(block, "kept");
  check_and_free(reallocarray(block, 100, 7), 700, 16);
}

TEST(realloc_keeps_the_contents) {
  FOR_EACH(from, 1, 48, 3000, 100 * KIB, 3 * MIB) {
    FOR_EACH(to, 1, 48, 3000, 100 * KIB, 3 * MIB) {
      char *block = BLOCK(from % 2 ? malloc(from) : memalign(256, from));
      paint(block, from, to);
      block = BLOCK(realloc(block, to));
      CHECK(is_painted(block, from < to ? from : to, to));
      check_and_free(block, to, 16);
    }
  }
}

TEST(a_failed_realloc_keeps_the_block) {
  FOR_EACH(from, 48, 100 * KIB, MIB) {
    char *block = BLOCK(malloc(from));
    paint(block, from, 1);
    FOR_EACH(to, TOO_LARGE) CHECK_REFUSED(realloc(HIDDEN(block), to), ENOMEM);
    CHECK(is_painted(block, from, 1));
    check_and_free(block, from, 16);
  }
}

TEST(realloc_to_nothing_frees) {
  free(malloc(1));
  FOR_EACH(size, 3000, MIB) {
    size_t before = live_bytes();
    CHECK_REFUSED(realloc(BLOCK(malloc(size)), 0), 0);
    CHECK_REFUSED(reallocarray(BLOCK(malloc(size)), 0, 8), 0);
    CHECK_EQ(live_bytes(), before);
  }
}

TEST(free_leaves_errno_alone) {
  FOR_EACH_KIND_OF_SIZE(size) {
    void *block = BLOCK(malloc(size));
    errno = EDOM;
    free(block);
    free(HIDDEN(NULL));
    CHECK_EQ(errno, EDOM);
  }
}

TEST(every_alignment_is_met) {
  for (size_t alignment = 8; alignment <= 64 * MIB; alignment *= 2) {
    FOR_EACH(size, 1, 100, 5000, 300 * KIB) {
      note("%zu aligned to %zu", size, alignment);
      check_and_free(memalign(alignment, size), size, alignment);
      check_and_free(aligned_alloc(alignment, size), size, alignment);
      void *block = NULL;
      CHECK_EQ(posix_memalign(&block, alignment, size), 0);
      check_and_free(block, size, alignment);
    }
  }
}

TEST(memalign_rounds_an_alignment_up) {
  for (int round = 0; round < 20; round++) {
    FOR_EACH(alignment, 0, 1, 3) CHECK_EQ((uintptr_t)BLOCK(memalign(alignment, 10)) % 16, 0);
    CHECK_EQ((uintptr_t)BLOCK(memalign(hidden(48), 10)) % 64, 0);
    CHECK_EQ((uintptr_t)BLOCK(memalign(hidden(5000), 10)) % 8192, 0);
  }
  CHECK_REFUSED(memalign(hidden(SIZE_MAX), 10), EINVAL);
  CHECK_REFUSED(memalign(hidden((size_t)1 << 62), 10), ENOMEM);
}

TEST(aligned_alloc_follows_the_running_glibc) {
  void *(*glibcs)(size_t, size_t) = find_symbol(dlopen("libc.so.6", RTLD_LAZY), "aligned_alloc");
  FOR_EACH(alignment, 0, 3, 48, 5000) {
    if (glibcs(alignment, 10)) {
      check_and_free(aligned_alloc(alignment, 10), 10, alignment > 16 ? 64 : 16);
    } else {
      CHECK_REFUSED(aligned_alloc(alignment, 10), EINVAL);
    }
  }
}

TEST(posix_memalign_refuses_a_bad_alignment) {
  FOR_EACH(alignment, 0, 1, 4, 24, 100, SIZE_MAX) {
    void *out = UNTOUCHED;
    CHECK_EQ(posix_memalign(&out, alignment, 10), EINVAL);
    CHECK_EQ(out, UNTOUCHED);
  }
}

TEST(valloc_and_pvalloc_give_pages) {
  FOR_EACH(size, 1, PAGE, PAGE + 1, MIB + 1) {
    check_and_free(valloc(size), size, PAGE);
    check_and_free(pvalloc(size), (size + PAGE - 1) / PAGE * PAGE, PAGE);
  }
}

TEST(the_libc_names_use_the_same_heap) {
  check_and_free(__libc_malloc(100), 100, 16);
  check_and_free(__libc_realloc(malloc(10), 5000), 5000, 16);
  check_and_free(__libc_memalign(512, 100), 100, 512);
  check_and_free(__libc_valloc(100), 100, PAGE);
  check_and_free(__libc_pvalloc(100), PAGE, PAGE);
  CHECK(is_filled(BLOCK(__libc_calloc(10, 10)), 100, 0));
  size_t before = live_bytes();
  __libc_free(BLOCK(malloc(MIB)));
  CHECK_EQ(live_bytes(), before);
}

TEST(the_c_librarys_blocks_are_the_programs_to_free) {
  check_and_free(strdup("text"), 5, 16);
  check_and_free(realpath("/", NULL), 2, 16);
  size_t size = 2;
  char *line = BLOCK(malloc(size)), *input = text("%5000d\n", 1);
  CHECK_EQ(getline(&line, &size, fmemopen(input, 5001, "r")), 5001);
  check_and_free(line, size, 16);
}
