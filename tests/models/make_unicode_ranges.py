"""Prints examples/llm/unicode_ranges.h, by asking the regex engine of the tokenizers package."""

import sys
import textwrap

import tokenizers

CLASSES = {"LETTERS": r"\p{L}", "NUMBERS": r"\p{N}", "SPACES": r"\s"}
SURROGATES = range(0xD800, 0xE000)


def main() -> None:
    text = "".join("?" if code in SURROGATES else chr(code) for code in range(sys.maxunicode + 1))
    print("/* Written by tests/models/make_unicode_ranges.py. Each range is {first, last}. */")
    print("#pragma once\n\n#include <stdint.h>\n\n/* clang-format off */")
    for name, pattern in CLASSES.items():
        runs = tokenizers.pre_tokenizers.Split(tokenizers.Regex(f"{pattern}+"), "removed", True)
        ranges = (
            f"{{{start:#x},{end - 1:#x}}}," for _, (start, end) in runs.pre_tokenize_str(text)
        )
        print(f"static const uint32_t {name}[][2] = {{")
        print(textwrap.indent(textwrap.fill(" ".join(ranges), 98), "  "))
        print("};")


if __name__ == "__main__":
    main()
