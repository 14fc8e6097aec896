/* What the kernel knows of this process. */
#pragma once

#include <stddef.h>

double seconds_now(void);
size_t resident_bytes(void);
size_t peak_resident_bytes(void);
size_t huge_page_bytes(void);
