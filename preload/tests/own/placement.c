// POOL_MALLOC_NUMA and POOL_MALLOC_HUGE_PAGES, as the kernel sees them.
#include <linux/filter.h>
#include <linux/mempolicy.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "preload.h"

static void need_numa(void) {
  if (syscall(SYS_get_mempolicy, NULL, NULL, 0, NULL, 0)) skip("NUMA policies are not allowed");
}

static void need_huge_pages(void) {
  if (access("/sys/kernel/mm/transparent_hugepage", F_OK)) skip("the kernel has no huge pages");
}

SCENE(check_policy) {
  FOR_EACH_KIND_OF_SIZE(size) {
    int policy;
    unsigned long nodes[16];
    char *block = BLOCK(malloc(size));
    CHECK_EQ(syscall(SYS_get_mempolicy, &policy, nodes, 8 * sizeof nodes, block, MPOL_F_ADDR), 0);
    CHECK_EQ(policy, wanted());
    CHECK_EQ(nodes[0] & 1, policy != MPOL_DEFAULT);
  }
}

static const char *place(const char *value, int policy) {
  return play(check_policy, text("POOL_MALLOC_NUMA=%s", value), text("WANTED=%d", policy));
}

TEST(nodes_are_read_as_people_type_them) {
  need_numa();
  const char *bound[] = {"0", " 0 ", "0,0", "0, 0", "0-0", "all", "bind:0", "BIND: 0", "bind=0"};
  for (size_t i = 0; i < COUNT(bound); i++) CHECK_TEXT(place(bound[i], MPOL_BIND), "");
  const char *spread[] = {"interleave", "Interleave:0", "interleave=all"};
  for (size_t i = 0; i < COUNT(spread); i++) CHECK_TEXT(place(spread[i], MPOL_INTERLEAVE), "");
  CHECK_TEXT(place("preferred:0", MPOL_PREFERRED), "");
  CHECK_TEXT(place("", MPOL_DEFAULT), "");
}

TEST(mistyped_nodes_are_named_and_place_nothing) {
  need_numa();
  const char *values[] = {"node0", "0,", "-1", "1-0", "0 1", "bind", "bind:", "bnid:0", "99999"};
  for (size_t i = 0; i < COUNT(values); i++) {
    CHECK_CONTAINS(place(values[i], MPOL_DEFAULT),
                   text("libpool: POOL_MALLOC_NUMA is \"%s\", but must be nodes", values[i]));
  }
  CHECK_CONTAINS(place("0,999", MPOL_DEFAULT), "NUMA cannot be followed: NUMA node 999 is not");
}

// 'h' if the block's mapping asks for huge pages, 'n' if it refuses them, and '-' if neither.
static char advice_for(const void *block) {
  FILE *maps = BLOCK(fopen("/proc/self/smaps", "r"));
  bool is_its = false;
  for (char line[4352]; fgets(line, sizeof line, maps);) {
    size_t start, end;
    if (sscanf(line, "%zx-%zx", &start, &end) == 2) {
      is_its = is_inside(block, 1, (void *)start, end - start);
    } else if (is_its && strstr(line, "VmFlags:")) {
      return strstr(line, " hg") ? 'h' : strstr(line, " nh") ? 'n' : '-';
    }
  }
  FAIL("%p is not mapped", block);
}

SCENE(check_advice) {
  void *first = BLOCK(malloc(48)), *large = BLOCK(malloc(40 * MIB));
  // With auto, a block that is filled earns them for the next.
  memset(large, 1, 40 * MIB);
  large = BLOCK(malloc(40 * MIB));
  CHECK_TEXT(text("%c%c", advice_for(first), advice_for(large)), getenv("WANTED"));
}

static const char *advise(const char *value, const char *advice) {
  return play(check_advice, text("POOL_MALLOC_HUGE_PAGES=%s", value), text("WANTED=%s", advice));
}

TEST(huge_pages_follow_the_setting) {
  need_huge_pages();
  const char *cases[][2] = {{"", "nh"},  {"auto", "nh"}, {"always", "hh"}, {"Always ", "hh"},
                            {"1", "hh"}, {"on", "hh"},   {"never", "nn"},  {"0", "nn"},
                            {"false", "nn"}};
  for (size_t i = 0; i < COUNT(cases); i++) CHECK_TEXT(advise(cases[i][0], cases[i][1]), "");
  CHECK_TEXT(advise("allways", "nh"),
             "libpool: POOL_MALLOC_HUGE_PAGES is \"allways\", but must be auto, always or never\n");
}

// Stands in for another kernel, in this test's process and its scenes.
static void refuse(int call, int error) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(steps), steps})) {
    skip("seccomp filters are not allowed");
  }
}

TEST(a_kernel_without_huge_pages_still_gives_memory) {
  refuse(SYS_madvise, EINVAL);
  CHECK_TEXT(advise("auto", "--"), "");
  CHECK_TEXT(advise("never", "--"), "");
  CHECK_CONTAINS(advise("always", "--"), "POOL_MALLOC_HUGE_PAGES cannot be followed: madvise");
}

TEST(a_container_that_forbids_policies_still_gives_memory) {
  need_numa();
  refuse(SYS_mbind, EPERM);
  CHECK_CONTAINS(place("0", MPOL_DEFAULT), "POOL_MALLOC_NUMA cannot be followed: mbind");
}
