// The unwinder allocates under a lock of its own once a JIT has given it frames.
#include <execinfo.h>
#include <link.h>
#include <sys/resource.h>

#include "preload.h"

void __register_frame(void *frames);

static int find_own_frames(struct dl_phdr_info *module, size_t size, void *frames) {
  (void)size;
  for (const ElfW(Phdr) *part = module->dlpi_phdr; !*(char **)frames; part++) {
    if (part->p_type != PT_GNU_EH_FRAME) continue;
    int32_t *offset = (int32_t *)(module->dlpi_addr + part->p_vaddr) + 1;
    *(char **)frames = (char *)offset + *offset;
  }
  return true;
}

static void register_frames(void) {
  char *frames = NULL;
  dl_iterate_phdr(find_own_frames, &frames);
  __register_frame(frames);
}

TEST(allocates_as_it_unwinds) {
  register_frames();
  void *addresses[16];
  CHECK_GT(backtrace(addresses, COUNT(addresses)), 2);
}

SCENE(unwind_with_no_memory) {
  void *addresses[16];
  int depth = backtrace(addresses, COUNT(addresses));
  // Enough to register the frames, but not to sort them at the next unwinding.
  void *room[16];
  for (size_t i = 0; i < COUNT(room); i++) room[i] = BLOCK(malloc(48));
  size_t most = mapped_bytes();
  CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){most, most}), 0);
  for (size_t size = MIB; size > 0; size /= 2) {
    while (malloc(size)) continue;
  }
  for (size_t i = 0; i < COUNT(room); i++) free(room[i]);
  register_frames();
  CHECK_EQ(backtrace(addresses, COUNT(addresses)), depth);
}

// Reporting the unwinder's failed malloc takes a backtrace.
TEST(finds_no_memory) { play(unwind_with_no_memory, "POOL_PRINT_ERRORS=1"); }
