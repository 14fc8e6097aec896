// POOL_MALLOC_LIMIT, and POOL_PRINT_ERRORS.
#include "preload.h"

SCENE(fill_and_empty) {
  FOR_EACH(size, 64, 3000, 100 * KIB, MIB) {
    void **last = NULL;
    size_t total = 0;
    for (void **block; (block = malloc(size)); last = block) {
      *block = last;
      CHECK_LE(total += size, 16 * MIB);
    }
    CHECK_EQ(errno, ENOMEM);
    CHECK_GT(total, 12 * MIB);
    CHECK_LE(mallinfo2().arena, 16 * MIB);
    CHECK_REFUSED(calloc(8, MIB), ENOMEM);
    CHECK_REFUSED(memalign(64, 8 * MIB), ENOMEM);
    CHECK_REFUSED(realloc(HIDDEN(last), 8 * MIB), ENOMEM);
    for (void **next; last; last = next) {
      next = *last;
      free(last);
    }
  }
}

TEST(the_heap_fills_to_the_limit_and_recovers) {
  CHECK_TEXT(play(fill_and_empty, "POOL_MALLOC_LIMIT=16M"), "");
}

SCENE(ask_too_much) { CHECK_REFUSED(malloc(hidden((size_t)1 << 46)), ENOMEM); }

static const char *refusal_under(const char *limit) {
  return play(ask_too_much, text("POOL_MALLOC_LIMIT=%s", limit), "POOL_PRINT_ERRORS=1",
              "POOL_BACKTRACE=0");
}

TEST(sizes_are_read_as_people_type_them) {
  const char *halves[] = {"512M",  "512m", "512MB",   "512mb",     "512MiB",    "512Mi",
                          "512 MB", " 512M ", "512M\r", "0.5G",      ".5g",       "524288K",
                          "524288kB", "536870912", "536870912B", "0512M", "512.0M"};
  for (size_t i = 0; i < COUNT(halves); i++) {
    CHECK_CONTAINS(refusal_under(halves[i]), "would pass POOL_MALLOC_LIMIT, 512 MiB.");
  }
  CHECK_CONTAINS(refusal_under("1.5G"), "POOL_MALLOC_LIMIT, 1.5 GiB.");
  CHECK_CONTAINS(refusal_under("2T"), "POOL_MALLOC_LIMIT, 2 TiB.");
}

TEST(a_share_is_the_one_that_a_pool_would_get) {
  const char *values[] = {"12.5%", " 12.5 % "};
  pool_t *pool = new_pool(NULL);
  CHECK_OK(pool_set_limit_percent(pool, 12.5));
  const char *in_bytes = strdup(refusal_under(text("%zu", counters_of(pool).limit)));
  CHECK_CONTAINS(in_bytes, "would pass POOL_MALLOC_LIMIT");
  for (size_t i = 0; i < COUNT(values); i++) CHECK_TEXT(refusal_under(values[i]), in_bytes);
}

SCENE(ask_much) { free(BLOCK(malloc(64 * MIB))); }

TEST(there_are_several_ways_to_say_no_limit) {
  const char *values[] = {"", " ", "0", "0M", "unlimited", "None", "off", "99999999999999999999T"};
  for (size_t i = 0; i < COUNT(values); i++) {
    CHECK_TEXT(play(ask_much, text("POOL_MALLOC_LIMIT=%s", values[i])), "");
  }
}

TEST(a_mistyped_size_is_named_and_sets_no_limit) {
  // With "512", whose unit was forgotten, not one block could be had.
  const char *values[] = {"512", "1,5M", "1.500", "-1", "1e6", "0x100000", "M",  "1X",
                          "1MM", "1BB",  "1iB",   "1.2.3M", "1M 2", "one",
                          "0%",  "101%", "-5%",   "%",      "1e1%", "nan%", "50%%", "5M%"};
  for (size_t i = 0; i < COUNT(values); i++) {
    CHECK_CONTAINS(play(ask_much, text("POOL_MALLOC_LIMIT=%s", values[i])),
                   text("libpool: POOL_MALLOC_LIMIT is \"%s\", but must be a size", values[i]));
  }
}

SCENE(ask_little) { free(BLOCK(malloc(100))); }

TEST(the_smallest_limit_gives_a_block) {
  CHECK_TEXT(play(ask_little, text("POOL_MALLOC_LIMIT=%zu", PAGE)), "");
}

TEST(failures_are_explained_on_request) {
  CHECK_TEXT(play(ask_too_much, "POOL_MALLOC_LIMIT=16M"), "");
  const char *said = play(ask_too_much, "POOL_MALLOC_LIMIT=16M", "POOL_PRINT_ERRORS=yes");
  CHECK_CONTAINS(said, "libpool: malloc(70368744177664): 64 TiB more would pass");
  CHECK_CONTAINS(said, " ask_too_much_body at ");
}
