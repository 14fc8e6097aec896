"""Measures pipelines against their targets and prints a Markdown table."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from example import measure_example
from machine import Bench, Unmeasurable
from memory import measure_memory
from speed import measure_loading, measure_overlap
from table import format_table

ROWS = {
    "overlap": measure_overlap,
    "loading": measure_loading,
    "memory": measure_memory,
    "example": measure_example,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="driver", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the programs, on the disk to measure")
    parser.add_argument("model", type=Path, help="the folder of the example's model")
    parser.add_argument("--rows", nargs="*", default=[], choices=ROWS, help="default: all")
    parser.add_argument("--rounds", type=int, required=True)
    options = parser.parse_args()
    chosen = options.rows or list(ROWS)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if "loading" in chosen and not shutil.which("fio"):
        sys.exit("The loading rows need fio. Install it, or leave them out with PIPELINE_ROWS.")

    rows = []
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        bench = Bench(options.folder.resolve(), Path(scratch), options.model, options.rounds)
        for name in chosen:
            print(f"measuring {name}", file=sys.stderr)
            try:
                rows += ROWS[name](bench)
            except (Unmeasurable, subprocess.CalledProcessError) as error:
                sys.exit(f"{name}: {error}")
    print(format_table(rows))
    print("\nEach time is a median, and each ratio the median of the rounds' own ratios.")


if __name__ == "__main__":
    main()
