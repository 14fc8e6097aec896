/* Sends a frame to another process over a Unix socket, without copying its pixels.
 *
 * The fork comes before the pool, so the receiver has only what the socket brings it. With a
 * provider of dma-bufs instead of shared memory, the rest would be the same. */
#include <pool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FRAME_SIZE = 640 * 480 * 4, GREY = 0x80 };

/* Room for one descriptor beside a message. */
typedef union {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(sizeof(int))];
} control_t;

static int send_block(int channel, const void *block) {
  int fd;
  pool_handle_t handle;
  if (POOL_CHECK(pool_export_block(block, &fd, &handle))) return 1;

  control_t control = {.bytes = {0}};
  control.header = (struct cmsghdr){
      .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
  struct iovec data = {&handle, sizeof handle};
  struct msghdr message = {
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  ssize_t sent = sendmsg(channel, &message, MSG_NOSIGNAL);
  close(fd);
  return sent != sizeof handle;
}

static int receive_block(int channel, void **block, size_t *size) {
  pool_handle_t handle;
  control_t control;
  struct iovec data = {&handle, sizeof handle};
  struct msghdr message = {
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  ssize_t received = recvmsg(channel, &message, MSG_CMSG_CLOEXEC);
  if (received <= 0 || !CMSG_FIRSTHDR(&message) || control.header.cmsg_type != SCM_RIGHTS) return 1;

  int fd;
  memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
  /* Given the length that really arrived, libpool refuses a handle that was cut short. */
  pool_result_t result =
      POOL_CHECK(pool_open_block(fd, &handle, (size_t)received, POOL_OPEN_READ_ONLY, block, size));
  close(fd);
  return result != POOL_SUCCESS;
}

static int run_sender(int channel) {
  provider_t *provider;
  pool_t *pool;
  if (POOL_CHECK(provider_create_shared_memory(NULL, NULL, &provider))) return 1;
  if (POOL_CHECK(pool_create(provider, NULL, &pool))) return 1;

  void *frame = pool_malloc(pool, FRAME_SIZE);
  if (!frame) return POOL_CHECK(exception_get_code());
  if (POOL_CHECK(pool_begin_cpu_access(frame, POOL_ACCESS_WRITE))) return 1;
  memset(frame, GREY, FRAME_SIZE);
  if (POOL_CHECK(pool_end_cpu_access(frame, POOL_ACCESS_WRITE))) return 1;
  if (send_block(channel, frame)) return 1;

  /* A freed block is reused, so wait until the receiver has hung up. */
  char byte;
  if (read(channel, &byte, 1) != 0 || POOL_CHECK(pool_free(pool, frame))) return 1;
  return POOL_CHECK(pool_destroy(pool)) || POOL_CHECK(provider_destroy(provider));
}

static int run_receiver(int channel) {
  void *frame;
  size_t size;
  if (receive_block(channel, &frame, &size) || size < FRAME_SIZE) return 1;

  size_t grey = 0;
  if (POOL_CHECK(pool_begin_cpu_access(frame, POOL_ACCESS_READ))) return 1;
  for (size_t i = 0; i < FRAME_SIZE; i++) grey += ((const uint8_t *)frame)[i] == GREY;
  if (POOL_CHECK(pool_end_cpu_access(frame, POOL_ACCESS_READ))) return 1;
  printf("received %zu grey bytes\n", grey);
  return POOL_CHECK(pool_close_block(frame)) || grey != FRAME_SIZE;
}

int main(void) {
  int channel[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) != 0) return 1;
  pid_t receiver = fork();
  if (receiver < 0) return 1;
  if (receiver == 0) {
    close(channel[0]);
    return run_receiver(channel[1]);
  }
  close(channel[1]);
  int failed = run_sender(channel[0]);
  close(channel[0]);
  int status;
  return waitpid(receiver, &status, 0) != receiver || status != 0 || failed;
}
