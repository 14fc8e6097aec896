// Limits as shares of what the process may have. Only the VM lets a test make cgroups.
#include <fcntl.h>
#include <math.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/wait.h>

#include "support/model_files.h"

static size_t share(double percent) {
  pool_t *pool = new_pool(NULL);
  CHECK_OK(pool_set_limit_percent(pool, percent));
  return counters_of(pool).limit;
}

static size_t ram(void) {
  struct sysinfo system;
  CHECK_EQ(sysinfo(&system), 0);
  return system.totalram * system.mem_unit;
}

TEST(a_share_is_a_limit_within_the_ram) {
  CHECK_LE(share(100), ram());
  CHECK_EQ(share(25), share(100) / 4);
  CHECK_EQ(share(1e-30), PAGE);
  pool_t *pool = new_pool(NULL);
  CHECK_OK(pool_set_limit_percent(pool, 0.1));
  CHECK_NO_BLOCK(pool_malloc(pool, share(0.11)), POOL_ERROR_LIMIT_EXCEEDED);
}

TEST(a_share_that_cannot_be_had_leaves_the_limit) {
  pool_t *pool = new_pool(NULL, .limit = MIB);
  const double values[] = {0, -1, 100.1, NAN, INFINITY};
  for (size_t i = 0; i < COUNT(values); i++) {
    CHECK_FAILS(pool_set_limit_percent(pool, values[i]), POOL_ERROR_INVALID_ARGUMENT);
  }
  CHECK_FAILS(pool_set_limit_percent(NULL, 50), POOL_ERROR_INVALID_ARGUMENT);
  CHECK_FAILS(pool_set_limit_percent(new_pool(new_mock()->provider), 50), POOL_ERROR_NOT_SUPPORTED);
  CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}), 0);
  CHECK_FAILS(pool_set_limit_percent(pool, 50), POOL_ERROR_IO);
  CHECK_EQ(counters_of(pool).limit, MIB);
}

static void set(const char *path, const char *value) {
  int file = open(path, O_WRONLY);
  if (write(file, value, strlen(value)) < 0) FAIL("%s to %s: %s", value, path, strerror(errno));
  close(file);
}

// At "/tmp/c g", which only this process sees, and which becomes its folder.
static void mount_hierarchy(const char *type, const char *options) {
  CHECK_EQ(unshare(CLONE_NEWNS), 0);
  mkdir("/tmp/c g", 0700);
  if (mount("none", "/tmp/c g", type, 0, options)) FAIL("no %s: %s", type, strerror(errno));
  CHECK_EQ(chdir("/tmp/c g"), 0);
}

static void check_preload_has_half_of(size_t bytes) {
  pid_t child = fork();
  if (child == 0) {
    setenv("LD_PRELOAD", getenv("POOL_TEST_PRELOAD"), true);
    setenv("POOL_MALLOC_LIMIT", "50%", true);
    setenv("POOL_MALLOC_METRICS", "/tmp/share.prom", true);
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    execl("/proc/self/exe", "c_tests", "no such test", NULL);
    _exit(EXIT_FAILURE);
  }
  CHECK_EQ(waitpid(child, NULL, 0), child);
  const char *line = strstr(read_file("/tmp/share.prom"), "libpool_limit_bytes{");
  CHECK(line && unlink("/tmp/share.prom") == 0);
  CHECK_EQ(strtoull(strchr(line, '}') + 1, NULL, 10), bytes / 2);
}

static void check_nested_limits(const char *file, const char *none) {
  CHECK_EQ(mkdir("pod/box", 0700), 0);
  set("pod/box/cgroup.procs", "0");
  CHECK_EQ(share(100), ram());
  set(text("pod/%s", file), "400M");
  CHECK_EQ(share(80), 320 * MIB);
  set(text("pod/box/%s", file), "200M");
  CHECK_EQ(share(80), 160 * MIB);
  set(text("pod/%s", file), "100M");
  CHECK_EQ(share(80), 80 * MIB);
  check_preload_has_half_of(100 * MIB);

  // The pool refuses before the kernel kills.
  pool_t *pool = new_pool(NULL);
  CHECK_OK(pool_set_limit_percent(pool, 50));
  for (void *block; (block = pool_malloc(pool, MIB));) memset(block, 1, MIB);
  CHECK_EQ(pool_get_last_allocation_error(pool), POOL_ERROR_LIMIT_EXCEEDED);
  CHECK_OK(pool_destroy(pool));

  // As a container sees it: its own cgroup is the root.
  set(text("pod/%s", file), none);
  CHECK_EQ(unshare(CLONE_NEWCGROUP), 0);
  CHECK_EQ(mount("pod/box", "/tmp/c g", NULL, MS_BIND, NULL), 0);
  CHECK_EQ(share(80), 160 * MIB);
}

TEST(the_tightest_of_the_ancestors_counts) {
  const char *type = getenv("POOL_TEST_CGROUPS");
  if (!type) skip("it would change this machine's cgroups");
  bool is_version_one = !strcmp(type, "cgroup");
  mount_hierarchy(type, is_version_one ? "memory" : NULL);
  CHECK_EQ(mkdir("pod", 0700), 0);
  if (is_version_one) {
    check_nested_limits("memory.limit_in_bytes", "-1");
  } else {
    set("cgroup.subtree_control", "+memory");
    set("pod/cgroup.subtree_control", "+memory");
    check_nested_limits("memory.max", "max");
  }
}
