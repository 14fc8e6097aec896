// The TRIX NPU's driver, with memfds for dma-bufs. It fails the test if it is used illegally.
#ifndef TRIX_DRIVER_H
#define TRIX_DRIVER_H

#include <stddef.h>

#include "seam.h"

enum { TRIX_CONTIGUOUS, TRIX_IOMMU };

typedef struct {
  char path[64];   // that was opened
  size_t buffers;  // allocated, and not yet closed
  struct {
    int type, fd;
    size_t size;
  } last;                 // the latest ALLOC that succeeded
  size_t largest;         // ALLOC refuses more with ENOMEM; 0 for no limit
  int dealloc_errno;      // DEALLOC frees, and then reports this
  int sync_errnos[4];     // what the next SYNCs fail with, up to the first 0
  int synced_fd;          // of the latest SYNC
  void (*on_sync)(uint64_t flags);
} trix_driver_t;

extern trix_driver_t trix_driver;
seam_kernel_t trix_driver_answer;

// What has been done to buffers since the previous call, as in "munmap DEALLOC close".
const char *trix_driver_take_log(void);

#endif
