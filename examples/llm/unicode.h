/* As much of Unicode as splitting text into words takes. */
#pragma once

#include <stdint.h>

typedef enum { LETTER, NUMBER, SPACE, SYMBOL } character_kind_t;

/* Reads a character and steps past it. A byte that starts none is read alone, as U+FFFD. */
uint32_t utf8_next(const char **text);
character_kind_t character_kind(uint32_t character);
