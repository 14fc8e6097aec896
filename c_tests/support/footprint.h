// What the process holds of the kernel's, for finding leaks.
#ifndef FOOTPRINT_H
#define FOOTPRINT_H

#include <stddef.h>

typedef struct {
  size_t descriptors;
  size_t inheritable;    // descriptors that an exec would keep
  size_t file_mappings;  // of files, shared memory, dma-bufs and hugetlb
  size_t bytes;          // mapped, apart from the stack and the C library's heap
} footprint_t;

footprint_t take_footprint(void);

// The bytes may fall, since the library drops spare memory when it runs short.
#define CHECK_FOOTPRINT(before)                           \
  do {                                                    \
    footprint_t now = take_footprint();                   \
    CHECK_EQ(now.descriptors, (before).descriptors);      \
    CHECK_EQ(now.file_mappings, (before).file_mappings);  \
    CHECK_LE(now.bytes, (before).bytes);                  \
  } while (0)

#endif
