#include "unicode.h"

#include <stdbool.h>
#include <stddef.h>

/* iswalpha depends on the locale, and takes some marks and digits for letters. */
#include "unicode_ranges.h"

enum { REPLACEMENT = 0xfffd };

uint32_t utf8_next(const char **text) {
  unsigned char first = *(*text)++;
  if (first < 0x80) return first;
  if (first < 0xc2 || first > 0xf4) return REPLACEMENT;
  int more = first < 0xe0 ? 1 : first < 0xf0 ? 2 : 3;
  uint32_t character = first & (0x3f >> more);
  for (int i = 0; i < more; i++) {
    if (((*text)[i] & 0xc0) != 0x80) return REPLACEMENT;
    character = character << 6 | ((*text)[i] & 0x3f);
  }
  *text += more;
  return character;
}

static bool is_in(uint32_t character, const uint32_t (*ranges)[2], size_t count) {
  for (size_t i = 0; i < count && character >= ranges[i][0]; i++)
    if (character <= ranges[i][1]) return true;
  return false;
}

character_kind_t character_kind(uint32_t character) {
  if (is_in(character, LETTERS, sizeof LETTERS / sizeof *LETTERS)) return LETTER;
  if (is_in(character, NUMBERS, sizeof NUMBERS / sizeof *NUMBERS)) return NUMBER;
  if (is_in(character, SPACES, sizeof SPACES / sizeof *SPACES)) return SPACE;
  return SYMBOL;
}
