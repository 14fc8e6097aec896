// The files of a running process. ../../../tests/tools has real readers.
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "preload.h"

static const char *const METRICS = "POOL_MALLOC_METRICS=heap.prom";
static const char *const PROFILE = "POOL_MALLOC_PROFILE=heap.pb";

static char folder[] = "/tmp/libpool-files-XXXXXX";

static void enter_folder(void) { CHECK_EQ(chdir(mkdtemp(folder)), 0); }

static size_t count_of(const char *pattern) {
  glob_t found;
  return glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;
}

// Fails if the folder has anything else.
static void leave_folder_with(const char *name) {
  CHECK(!name || unlink(name) == 0);
  CHECK_EQ(rmdir(folder), 0);
}

// The start of a file, once there is one. It allocates nothing.
static const char *await(const char *path) {
  static char start[8192];
  int file;
  while ((file = open(path, O_RDONLY)) < 0) usleep(10000);
  ssize_t length = read(file, start, sizeof start - 1);
  CHECK(length > 0 && close(file) == 0);
  start[length] = 0;
  return start;
}

static size_t metric(const char *path, const char *name) {
  const char *line = strstr(await(path), name);
  CHECK(line);
  return strtoull(strchr(line, '}') + 1, NULL, 10);
}

SCENE(count_threads_and_handlers) {
  BLOCK(malloc(100));
  if (getenv("GROW")) BLOCK(malloc(64 * MIB));
  // A profile's thread may be at work by now, but the others' number is known.
  if (wanted() == 1) CHECK_EQ(count_of("/proc/self/task/*"), 1);
  CHECK_GE(count_of("/proc/self/task/*"), wanted());
  struct sigaction action;
  for (int signal = 1; signal <= SIGRTMAX; signal++) {
    if (sigaction(signal, NULL, &action)) continue;
    CHECK(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
  }
}

TEST(only_a_file_brings_a_thread_and_none_takes_a_signal) {
  enter_folder();
  play(count_threads_and_handlers, "WANTED=1", "GROW=1");
  play(count_threads_and_handlers, "WANTED=1", "GROW=1", PROFILE, "POOL_BACKGROUND_THREAD=0");
  play(count_threads_and_handlers, "WANTED=2", "GROW=1", PROFILE);
  CHECK_EQ(unlink("heap.pb"), 0);
  play(count_threads_and_handlers, "WANTED=2", METRICS);
  leave_folder_with("heap.prom");
}

SCENE(grow_and_be_killed) {
  const char *path = realpath(".", NULL);
  path = text("%s/heap.json", path);
  CHECK_EQ(chdir("/"), 0);
  await(path);
  BLOCK(malloc(300 * MIB));
  while (!strstr(await(path), "\"live_bytes\":314572800")) usleep(10000);
  raise(SIGKILL);
}

TEST(the_report_follows_the_heap_and_stays_where_the_process_started) {
  enter_folder();
  CHECK_TEXT(play_until(SIGKILL, grow_and_be_killed, "POOL_MALLOC_REPORT=heap.json"), "");
  struct stat status;
  CHECK_EQ(stat("heap.json", &status), 0);
  CHECK_EQ(status.st_mode & 0777, 0600);
  leave_folder_with("heap.json");
}

// A link is written only on request.
SCENE(ask_by_signal) {
  errno = EDOM;
  raise(wanted());
  CHECK_EQ(errno, EDOM);
  struct stat status;
  while (stat("heap.txt", &status) || status.st_size == 0) usleep(10000);
  raise(SIGKILL);
}

TEST(the_signal_that_is_named_asks_for_the_files) {
  enter_folder();
  CHECK_EQ(symlink("heap.txt", "link"), 0);
  const char *names[] = {"USR1", "sigusr2", "RTMIN", "SIGRTMIN+3"};
  const int signals[] = {SIGUSR1, SIGUSR2, SIGRTMIN, SIGRTMIN + 3};
  for (size_t i = 0; i < COUNT(names); i++) {
    play_until(SIGKILL, ask_by_signal, "POOL_MALLOC_REPORT=link", text("WANTED=%d", signals[i]),
               text("POOL_MALLOC_SIGNAL=%s", names[i]));
    CHECK_CONTAINS(await("heap.txt"), "Reserved");
    CHECK_EQ(unlink("heap.txt"), 0);
  }
  leave_folder_with("link");
}

TEST(a_signal_that_cannot_serve_is_refused) {
  const char *values[] = {"SEGV", "TERM", "10", "RTMIN+99", "RTMIN-1", "RTMIN3"};
  for (size_t i = 0; i < COUNT(values); i++) {
    CHECK_CONTAINS(
        play(count_threads_and_handlers, "WANTED=1", text("POOL_MALLOC_SIGNAL=%s", values[i])),
        "but must be USR1");
  }
  CHECK_CONTAINS(play(count_threads_and_handlers, "WANTED=1", "POOL_MALLOC_SIGNAL=USR1"),
                 "no setting names a file");
}

SCENE(ask_by_removal) {
  await("heap.txt");
  CHECK_EQ(unlink("heap.txt"), 0);
  await("heap.txt");
}

TEST(a_file_that_is_removed_is_written_again) {
  enter_folder();
  play(ask_by_removal, "POOL_MALLOC_REPORT=heap.txt");
  leave_folder_with("heap.txt");
}

static void await_own_metrics(void *unused) {
  (void)unused;
  BLOCK(malloc(100 * MIB));
  const char *path = text("%d.prom", getpid());
  while (metric(path, "libpool_live_bytes{") < 100 * MIB) usleep(10000);
  CHECK_CONTAINS(await(path), text("file=\"%s\"", path));
}

SCENE(fork_a_worker) {
  pid_t child = fork();
  if (child == 0) await_own_metrics(NULL), exit(EXIT_SUCCESS);
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  CHECK_LT(metric(text("%d.prom", getpid()), "libpool_live_bytes{"), 100 * MIB);
}

TEST(each_process_can_have_metrics_that_go_with_it) {
  enter_folder();
  CHECK_TEXT(play(fork_a_worker, "POOL_MALLOC_METRICS=%p.prom"), "");
  leave_folder_with(NULL);
}

SCENE(fork_a_helper_and_a_daemon) {
  if (fork() == 0) BLOCK(malloc(100 * MIB)), exit(EXIT_SUCCESS);
  wait(NULL);
  CHECK_LT(metric("heap.prom", "libpool_live_bytes{"), 100 * MIB);
  if (fork() != 0) return;
  alarm(60);
  BLOCK(malloc(200 * MIB));
  while (metric("heap.prom", "libpool_live_bytes{") < 200 * MIB) usleep(10000);
  _exit(rename("heap.prom", "daemon.prom"));
}

TEST(a_child_leaves_a_shared_file_to_its_parent_until_that_has_gone) {
  enter_folder();
  play(fork_a_helper_and_a_daemon, METRICS);
  CHECK_GE(metric("daemon.prom", "libpool_live_bytes{"), 200 * MIB);
  // Its parent's last write may have come later.
  unlink("heap.prom");
  leave_folder_with("daemon.prom");
}

SCENE(reuse_the_lowest_descriptor) {
  int lowest = dup(STDERR_FILENO);
  for (int written = 0; written < 50; written += unlink("heap.pb") == 0) {
    raise(SIGUSR1);
    CHECK_EQ(close(lowest), 0);
    sched_yield();
    CHECK_EQ(dup(STDERR_FILENO), lowest);
  }
}

TEST(a_write_takes_none_of_the_programs_descriptors) {
  if (close_range(1000, 1000, 0)) skip("the kernel has no close_range");
  enter_folder();
  CHECK_TEXT(play(reuse_the_lowest_descriptor, PROFILE, "POOL_MALLOC_SIGNAL=USR1"), "");
  leave_folder_with("heap.pb");
}

SCENE(outlast_three_writes) {
  for (int i = 0; i < 3; i++) {
    await("heap.txt");
    CHECK_EQ(unlink("heap.txt"), 0);
    BLOCK(malloc(MIB << 2 * i));
  }
  raise(SIGKILL);
}

TEST(a_file_that_cannot_be_written_is_reported_once) {
  enter_folder();
  const char *said = play_until(SIGKILL, outlast_three_writes, "POOL_MALLOC_REPORT=heap.txt",
                                "POOL_MALLOC_PROFILE=missing/heap.pb", "POOL_BACKTRACE=0");
  CHECK_CONTAINS(said, "missing/heap.pb\": open: No such file or directory");
  CHECK_TEXT(strchr(said, '\n'), "\n");
  unlink("heap.txt"), unlink("heap.txt.tmp");
  leave_folder_with(NULL);
}
