// Chunks that stay mapped after their last block is closed.
#include <fcntl.h>
#include <sys/resource.h>

#include "support/footprint.h"
#include "support/kinds.h"
#include "support/residency.h"
#include "support/seam.h"

enum { SIZE = 5000, MOST_KEPT = 64 };

typedef struct {
  pool_t *pool;
  void *block;
  int fd;
  pool_handle_t handle;
} frame_t;

static frame_t frame_in(pool_t *pool) {
  frame_t frame = {.pool = pool, .block = BLOCK(pool_malloc(pool, SIZE))};
  CHECK_OK(pool_export_block(frame.block, &frame.fd, &frame.handle));
  return frame;
}

// In a file of its own, which lasts as long as its pool.
static frame_t memfd_frame(size_t chunk_size) {
  provider_t *provider;
  CHECK_OK(provider_create_shared_memory(NULL, NULL, &provider));
  pool_t *pool = new_pool(provider, .chunk_size = chunk_size);
  CHECK_OK(provider_destroy(provider));
  return frame_in(pool);
}

static void check_refused(frame_t frame, int fd, pool_result_t code) {
  CHECK_FAILS(pool_open_block(fd, &frame.handle, sizeof frame.handle, 0, &(void *){0}, NULL), code);
}

static void *open_frame(frame_t frame) {
  void *opened;
  CHECK_OK(pool_open_block(frame.fd, &frame.handle, sizeof frame.handle, 0, &opened, NULL));
  return opened;
}

static bool is_mapped(void *address) {
  FILE *maps = fopen("/proc/self/maps", "r");
  bool is_found = false;
  for (char line[4352], *rest; fgets(line, sizeof line, maps);) {
    uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
    is_found |= strchr(line, '/') && start <= (uintptr_t)address && (uintptr_t)address < end;
  }
  fclose(maps);
  return is_found;
}

// Returns where it was. Twice is enough, unless the machine stalls.
static void *cycle_until_kept(frame_t frame) {
  for (int cycles = 0; cycles < 100; cycles++) {
    void *opened = open_frame(frame);
    CHECK_OK(pool_close_block(opened));
    if (is_mapped(opened)) return opened;
  }
  FAIL("the chunk is never kept");
}

static void check_never_kept(frame_t frame) {
  for (int cycles = 0; cycles < 5; cycles++) {
    void *opened = open_frame(frame);
    CHECK_OK(pool_close_block(opened));
    CHECK(!is_mapped(opened));
  }
}

TEST_ON(SHAREABLE_KINDS, a_kept_chunk_shows_each_new_frame_and_holds_no_descriptor) {
  pool_t *pool = new_pool(kind_provider());
  shm_unlink(kind_posix_name(getpid()));
  for (unsigned number = 0; number < 6; number++) {
    frame_t frame = frame_in(pool);
    size_t descriptors = take_footprint().descriptors;
    cycle_until_kept(frame);
    CHECK_EQ(take_footprint().descriptors, descriptors);
    kind_paint(frame.block, SIZE, number);
    void *opened = open_frame(frame);
    CHECK_EQ(close(frame.fd), 0);
    CHECK(kind_is_painted(opened, SIZE, number));
    CHECK_OK(pool_close_block(opened));
    CHECK_OK(pool_free(pool, frame.block));
    // The next frame is then in new pages at the same offset, or in a new dma-buf.
    if (number % 2) CHECK_OK(pool_trim(pool, 0));
  }
}

static const char *refused_call;
static _Atomic size_t mmaps;

static bool count_and_refuse(const char *name, const uintptr_t arguments[6], intptr_t *result) {
  (void)arguments;
  mmaps += !strcmp(name, "mmap");
  *result = -EAGAIN;
  return refused_call && !strcmp(name, refused_call);
}

TEST(a_ring_of_frames_is_not_mapped_for_each) {
  frame_t ring[8];
  for (size_t i = 0; i < COUNT(ring); i++) ring[i] = memfd_frame(0);
  seam_install(count_and_refuse);
  for (size_t i = 0; i < 2000; i++) CHECK_OK(pool_close_block(open_frame(ring[i % COUNT(ring)])));
  CHECK_GE(mmaps, COUNT(ring));
  CHECK_LT(mmaps, 200);
}

static void outlive_the_exporter(void *unused) {
  (void)unused;
  size_t threads = running_threads();
  // The second round needs a new thread.
  for (int round = 0; round < 2; round++) {
    frame_t frame = memfd_frame(0);
    void *kept = cycle_until_kept(frame);
    CHECK_OK(pool_destroy(frame.pool));
    CHECK_EQ(close(frame.fd), 0);
    EVENTUALLY(!is_mapped(kept) && running_threads() == threads);
  }
}

TEST(the_mapping_and_the_thread_go_with_no_further_call) { outlive_the_exporter(NULL); }

TEST(a_chunk_that_is_opened_again_does_not_expire) {
  frame_t frame = memfd_frame(0);
  paint(frame.block, SIZE, 1);
  cycle_until_kept(frame);
  void *opened = open_frame(frame), *later = cycle_until_kept(memfd_frame(0));
  EVENTUALLY(!is_mapped(later));
  CHECK(is_painted(opened, SIZE, 1));
}

static void check_child(void *addresses) {
  void **kept_and_open = addresses;
  CHECK(!is_mapped(kept_and_open[0]));
  CHECK(is_painted(kept_and_open[1], SIZE, 1));
  // qemu-user cannot start a thread in the child of a process that has several.
  if (!is_emulated()) outlive_the_exporter(NULL);
}

TEST(a_child_inherits_only_open_blocks_and_gets_a_thread_of_its_own) {
  frame_t held = memfd_frame(0);
  paint(held.block, SIZE, 1);
  void *opened = open_frame(held);
  in_child(check_child, (void *[]){cycle_until_kept(memfd_frame(0)), opened});
}

TEST(nothing_is_kept_once_the_thread_is_forbidden) {
  frame_t frame = memfd_frame(0);
  size_t threads = running_threads();
  void *kept = cycle_until_kept(memfd_frame(0));
  pool_allow_background_thread(false);
  check_never_kept(frame);
  EVENTUALLY(!is_mapped(kept) && running_threads() == threads);
}

TEST(nothing_is_kept_until_a_thread_can_start) {
  frame_t frame = memfd_frame(0);
  refused_call = "pthread_create";
  seam_install(count_and_refuse);
  check_never_kept(frame);
  refused_call = NULL;
  void *kept = cycle_until_kept(frame);
  EVENTUALLY(!is_mapped(kept));
}

TEST(kept_chunks_are_bounded_in_number) {
  frame_t frames[MOST_KEPT + 10];
  for (size_t i = 0; i < COUNT(frames); i++) frames[i] = memfd_frame(256 * KIB);
  size_t before = take_footprint().file_mappings;
  for (size_t i = 0; i < COUNT(frames); i++) cycle_until_kept(frames[i]);
  CHECK_LE(take_footprint().file_mappings, before + MOST_KEPT);
}

TEST(kept_chunks_are_bounded_in_bytes) {
  frame_t first = memfd_frame(600 * MIB), second = memfd_frame(600 * MIB);
  size_t before = take_footprint().file_mappings;
  cycle_until_kept(first);
  cycle_until_kept(second);
  CHECK_LE(take_footprint().file_mappings, before + 1);
  check_never_kept(memfd_frame(GIB + 2 * MIB));
}

TEST(kept_chunks_make_way_when_address_space_is_short) {
  need_real_kernel("RLIMIT_AS");
  frame_t first = memfd_frame(400 * MIB), second = memfd_frame(400 * MIB);
  rlim_t limit = mapped_bytes() + 700 * MIB;
  cycle_until_kept(first);
  CHECK_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}), 0);
  open_frame(second);
}

TEST(a_kept_chunk_opens_for_no_descriptor_that_could_not_map_it) {
  frame_t frame = memfd_frame(0);
  const char *path = text("/proc/self/fd/%d", frame.fd);
  void *kept = cycle_until_kept(frame);
  CHECK_FAILS(pool_close_block(kept), POOL_ERROR_INVALID_POINTER);
  CHECK_FAILS(pool_begin_cpu_access(kept, POOL_ACCESS_READ), POOL_ERROR_INVALID_POINTER);
  check_refused(frame, -1, POOL_ERROR_INVALID_STATE);
  check_refused(frame, memfd_frame(0).fd, POOL_ERROR_INVALID_FORMAT);
  FOR_EACH(mode, O_RDONLY, O_WRONLY) {
    cycle_until_kept(frame);
    check_refused(frame, open(path, mode), POOL_ERROR_IO);
    CHECK_EQ(last_failure().native_code, EACCES);
  }
}

TEST(a_kept_chunk_that_was_cut_off_its_file_is_refused) {
  select_kind("file_path");
  frame_t frame = frame_in(new_pool(kind_provider()));
  cycle_until_kept(frame);
  CHECK_EQ(ftruncate(frame.fd, 0), 0);
  check_refused(frame, frame.fd, POOL_ERROR_INVALID_FORMAT);
}

static void *cycle_more_frames_than_are_kept(void *frames) {
  for (size_t i = 0; i < repeats(6000); i++) {
    size_t number = i / 3 % (MOST_KEPT + 10);
    void *opened = open_frame(((frame_t *)frames)[number]);
    CHECK(is_painted(opened, 64, number));
    CHECK_OK(pool_close_block(opened));
  }
  return NULL;
}

TEST(threads_keep_and_evict_each_others_chunks) {
  frame_t frames[MOST_KEPT + 10];
  for (size_t i = 0; i < COUNT(frames); i++) {
    frames[i] = memfd_frame(256 * KIB);
    paint(frames[i].block, 64, i);
  }
  size_t before = take_footprint().file_mappings;
  on_two_threads(cycle_more_frames_than_are_kept, frames);
  EVENTUALLY(take_footprint().file_mappings == before);
}
