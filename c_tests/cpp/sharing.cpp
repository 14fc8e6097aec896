#include "support/fixtures.hpp"

using libpool::cpu_access;
using libpool::exported_block;
using libpool::opened_block;

static bool is_open_descriptor(int fd) { return fcntl(fd, F_GETFD) != -1; }

// Only an open or a live block has the CPU's access to begin.
static bool is_open_block(const void *block) {
  std::error_code refusal;
  return static_cast<bool>(cpu_access(block, POOL_ACCESS_READ, refusal));
}

TEST(an_opened_block_is_the_exported_one_until_its_owner_goes) {
  libpool::pool pool(libpool::provider::shared_memory());
  auto *block = static_cast<char *>(pool.allocate(100));
  int fd;
  void *address;
  {
    exported_block sent(block);
    opened_block opened(sent.fd(), sent.handle());
    fd = sent.fd(), address = opened.get();
    CHECK(sent && opened && address != block);
    CHECK_EQ(opened.size(), pool.usable_size(block));
    strcpy(static_cast<char *>(address), "frame");
    CHECK(is_open_descriptor(fd) && is_open_block(address));
  }
  CHECK_TEXT(block, "frame");
  CHECK(!is_open_descriptor(fd) && !is_open_block(address));

  auto place = libpool::descriptor_of(block + 1);
  char read[5];
  CHECK_EQ(pread(place.fd, read, sizeof read, place.offset), sizeof read);
  CHECK_TEXT(read, "rame");
}

TEST(owners_of_shared_blocks_move_and_close_once) {
  libpool::pool pool(libpool::provider::shared_memory()), other(libpool::provider::shared_memory());
  exported_block first(pool.allocate(100)), second(other.allocate(100));
  opened_block kept(first.fd(), first.handle()), replaced(second.fd(), second.handle());
  void *kept_address = kept.get(), *replaced_address = replaced.get();
  int first_fd = first.fd(), second_fd = second.fd();

  second = std::move(first);
  CHECK(!first && second.fd() == first_fd && !is_open_descriptor(second_fd));
  CHECK_EQ(opened_block(second.fd(), second.handle()).get(), kept_address);
  replaced = std::move(kept);
  CHECK(!kept && kept.size() == 0 && replaced.get() == kept_address && replaced.size() >= 100);
  CHECK(is_open_block(kept_address) && !is_open_block(replaced_address));

  CHECK(opened_block(-1, libpool::export_handle(pool.allocate(100))));
  replaced.close();
  replaced.close();
  CHECK(!replaced && !is_open_block(kept_address));
  CHECK_OK(pool_close_block(opened_block(second.fd(), second.handle()).release()));
  CHECK_EQ(second.release(), first_fd);
  second.close();
  CHECK(is_open_descriptor(first_fd));
}

TEST(sharing_fails_as_any_other_call_does) {
  libpool::pool pool(libpool::provider::shared_memory()), unshared;
  void *block = unshared.allocate(100);
  CHECK(FAILURE(CHECK(!exported_block(block, sink))).code() == errc::not_supported);
  CHECK(FAILURE(libpool::export_handle(block, sink)).code() == errc::not_supported);
  CHECK(FAILURE(CHECK(libpool::descriptor_of(block, sink).fd == -1)).code() == errc::not_supported);
  CHECK(FAILURE(CHECK(!cpu_access(block, 0, sink))).code() == errc::invalid_argument);

  exported_block sent(pool.allocate(100));
  auto failure = FAILURE(CHECK(!opened_block(sent.fd(), &sent.handle(), 63, 0, sink)));
  CHECK(failure.code() == errc::invalid_format);
  int read_only = open(("/proc/self/fd/" + std::to_string(sent.fd())).c_str(), O_RDONLY);
  failure = FAILURE(opened_block(read_only, sent.handle(), 0, sink));
  CHECK(failure.native_code() == std::errc::permission_denied);

  opened_block opened(read_only, sent.handle(), POOL_OPEN_READ_ONLY);
  CHECK_OK(pool_close_block(opened.get()));
  opened.close(failure);
  CHECK(failure.code() == errc::invalid_pointer && !opened);
}

// Ending it on a freed block fails, which shows each time that it is ended.
TEST(the_cpus_access_ends_once) {
  libpool::pool pool;
  int ends = 0;
  auto count = [](void *counter, const exception_info_t *info) {
    *static_cast<int *>(counter) += !strncmp(info->what, "pool_end_cpu_access", 19);
  };
  exception_set_handler(count, &ends);
  {
    void *block = pool.allocate(100);
    cpu_access first(block, POOL_ACCESS_WRITE), second(block, POOL_ACCESS_READ), moved;
    pool.deallocate(block);
    moved = std::move(first);
    CHECK(moved && !first && ends == 0);
    std::error_code code;
    second.end(code);
    CHECK(code == errc::invalid_pointer && !second && ends == 1);
  }
  CHECK_EQ(ends, 2);
}

TEST(forbidding_the_background_thread_unmaps_each_closed_chunk) {
  libpool::allow_background_thread(false);
  libpool::pool pool(libpool::provider::shared_memory());
  exported_block sent(pool.allocate(MIB));
  for (int frames = 0; frames < 3; frames++) {
    auto address = reinterpret_cast<uintptr_t>(opened_block(sent.fd(), sent.handle()).get());
    CHECK_EQ(msync(reinterpret_cast<void *>(address & -uintptr_t(getpagesize())), 1, MS_ASYNC), -1);
  }
}
