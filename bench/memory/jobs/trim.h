/* malloc_trim, or the nearest thing that the preloaded allocator has. */
#pragma once

void trim(void);
/* The function that trim() called, or "" before any trim. */
const char *trimmed_by(void);
