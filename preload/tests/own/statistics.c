// POOL_MALLOC_STATS, and the functions whose details are not glibc's.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "preload.h"

static const char *const STATS = "POOL_MALLOC_STATS=1";

SCENE(keep_three_blocks) {
  for (int i = 0; i < 3; i++) BLOCK(malloc(10 * MIB));
  free(BLOCK(malloc(200 * MIB)));
}

TEST(the_line_at_exit_has_the_figures) {
  size_t blocks;
  double live, held, peak;
  CHECK_EQ(sscanf(play(keep_three_blocks, STATS),
                  "libpool: \"scene\" (process %*d) has %zu blocks live in %lf MiB, and holds %lf "
                  "MiB; at its peak it held %lf MiB",
                  &blocks, &live, &held, &peak),
           4);
  CHECK_EQ(blocks, 3);
  CHECK_EQ(live, 30);
  CHECK_GE(held, live);
  CHECK_GE(peak, 230);
}

TEST(switches_are_read_as_people_type_them) {
  const char *on[] = {"on", "TRUE", "Yes", " 1\r"}, *off[] = {"0", "off", "False", "no", ""};
  for (size_t i = 0; i < COUNT(on); i++) {
    CHECK_CONTAINS(play(keep_three_blocks, text("POOL_MALLOC_STATS=%s", on[i])), "blocks live");
  }
  for (size_t i = 0; i < COUNT(off); i++) {
    CHECK_TEXT(play(keep_three_blocks, text("POOL_MALLOC_STATS=%s", off[i])), "");
  }
}

SCENE(close_stderr) {
  int lowest = dup(STDERR_FILENO);
  CHECK_EQ(lowest, wanted());
  fclose(stderr);
}

static const char *play_close_stderr(void) {
  take_stderr();
  int lowest = dup(STDERR_FILENO);
  close(lowest);
  return play(close_stderr, STATS, text("WANTED=%d", lowest));
}

TEST(the_line_outlives_stderr) { CHECK_CONTAINS(play_close_stderr(), "blocks live"); }

TEST(the_line_outlives_stderr_under_a_low_limit_on_files) {
  CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}), 0);
  CHECK_CONTAINS(play_close_stderr(), "blocks live");
}

SCENE(replace_descriptors) {
  for (int file = 990; file < 1010; file++) CHECK_EQ(dup2(wanted(), file), file);
}

TEST(the_line_goes_into_no_file_of_the_programs) {
  int file = memfd_create("data", 0);
  CHECK_CONTAINS(play(replace_descriptors, STATS, text("WANTED=%d", file)), "blocks live");
  CHECK_EQ(lseek(file, 0, SEEK_END), 0);
}

SCENE(become_a_daemon) {
  CHECK_EQ(fcntl(999, F_GETFD), FD_CLOEXEC);
  pid_t child = fork();
  if (child == 0) _exit(fcntl(999, F_GETFD) != -1);
  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK_EQ(status, 0);
}

TEST(a_child_does_not_hold_the_copy_of_stderr) { play(become_a_daemon, STATS); }

TEST(malloc_stats_prints_the_same_line) {
  take_stderr();
  malloc_stats();
  CHECK_CONTAINS(take_stderr(), text("(process %d) has ", getpid()));
}

TEST(malloc_trim_says_when_it_had_nothing_to_give) {
  malloc_trim(0);
  CHECK_EQ(malloc_trim(0), 0);
}

// New programs cannot link the first, and only the newest glibc has the others.
TEST(the_other_frees_free) {
  void (*cfree)(void *) = find_symbol(RTLD_DEFAULT, "cfree");
  void (*sized)(void *, size_t) = find_symbol(RTLD_DEFAULT, "free_sized");
  void (*aligned)(void *, size_t, size_t) = find_symbol(RTLD_DEFAULT, "free_aligned_sized");
  FOR_EACH_KIND_OF_SIZE(size) {
    size_t before = live_bytes();
    cfree(BLOCK(malloc(size)));
    sized(BLOCK(malloc(size)), size);
    aligned(BLOCK(aligned_alloc(256, size)), 256, size);
    sized(NULL, 0);
    CHECK_EQ(live_bytes(), before);
  }
}
