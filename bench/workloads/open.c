/* An operation opens another process's block, reads its mark and closes it. Except in the row
 * for one frame at a time, one more block of the chunk stays open, and so keeps it mapped. */
#ifdef USE_SHARED_MEMORY
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workloads/block.h"
#include "workloads/workloads.h"

/* Few and small enough to share a chunk in any allocator. */
enum { BLOCKS = 32, BLOCK_SIZE = 64, BATCH = 1000 };

typedef enum { WITH_DESCRIPTOR, WITHOUT_DESCRIPTOR, ONE_AT_A_TIME } style_t;

typedef union {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(sizeof(int))];
} control_t;

static ticket_t tickets[BLOCKS];
static struct iovec payload = {tickets, sizeof tickets};

static void send_tickets(int channel, int fd) {
  control_t control = {.header = {.cmsg_len = CMSG_LEN(sizeof fd),
                                  .cmsg_level = SOL_SOCKET,
                                  .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
  struct msghdr message = {.msg_iov = &payload,
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = fd < 0 ? 0 : sizeof control};
  REQUIRE(sendmsg(channel, &message, 0) == sizeof tickets);
}

static int receive_tickets(int channel) {
  control_t control;
  struct msghdr message = {.msg_iov = &payload,
                           .msg_iovlen = 1,
                           .msg_control = &control,
                           .msg_controllen = sizeof control};
  REQUIRE(recvmsg(channel, &message, 0) == sizeof tickets);
  int fd = -1;
  if (CMSG_FIRSTHDR(&message)) memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
  return fd;
}

static void export_until_hang_up(int channel) {
  heap_t heap = heap_create(HEAP_LONG_LIVED);
  int fd = -1;
  for (uint32_t i = 0; i < BLOCKS; i++) {
    if (fd >= 0) close(fd);
    fd = heap_export(block_new(heap, BLOCK_SIZE, i).memory, &tickets[i]);
  }
  send_tickets(channel, fd);
  REQUIRE(read(channel, &(char){0}, 1) == 0);
  heap_destroy(heap);
}

static void import(int channel, style_t style, stopwatch_t *watch) {
  heap_t heap = heap_create(HEAP_LONG_LIVED);
  int fd = receive_tickets(channel);
  void *anchor = style == ONE_AT_A_TIME ? NULL : heap_open(fd, &tickets[0]);

  stopwatch_start(watch);
  while (stopwatch_take_batch(watch, BATCH)) {
    for (uint32_t step = 0; step < BATCH; step++) {
      uint32_t i = 1 + step % (BLOCKS - 1);
      void *memory = heap_open(style == WITHOUT_DESCRIPTOR ? -1 : fd, &tickets[i]);
      block_check((block_t){.memory = memory, .size = BLOCK_SIZE, .mark = i});
      heap_close(memory);
    }
  }
  stopwatch_stop(watch);

  if (anchor) heap_close(anchor);
  if (fd >= 0) close(fd);
  heap_destroy(heap);
}

/* The fork comes before any pool, so the importer inherits nothing of the exporter's. */
static void run_in_two_processes(style_t style, stopwatch_t *watch) {
  int channel[2];
  REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) == 0);
  pid_t exporter = fork();
  REQUIRE(exporter >= 0);
  if (exporter == 0) {
    close(channel[0]);
    export_until_hang_up(channel[1]);
    _Exit(EXIT_SUCCESS);
  }
  close(channel[1]);
  import(channel[0], style, watch);
  close(channel[0]);
  int status;
  REQUIRE(waitpid(exporter, &status, 0) == exporter && status == 0);
}

void run_open(stopwatch_t *watch) { run_in_two_processes(WITH_DESCRIPTOR, watch); }
void run_open_without_descriptor(stopwatch_t *watch) {
  run_in_two_processes(WITHOUT_DESCRIPTOR, watch);
}
void run_open_one_at_a_time(stopwatch_t *watch) { run_in_two_processes(ONE_AT_A_TIME, watch); }
#endif
