"""The peak resident memory of a process that makes one pass."""

from files import LAYER_BYTES, RESIDENT_BYTES, write_model
from machine import Bench
from table import MIB, Row, format_mib

# From the file's sizes, so that any padding that the library adds counts against it.
NEEDED_BYTES = 2 * LAYER_BYTES + RESIDENT_BYTES
LIMIT_BYTES = NEEDED_BYTES + 16 * MIB


def measure_memory(bench: Bench) -> list[Row]:
    rows = []
    for stages in (30, 300):
        # Holes fill a slot as data does, and spare the disk 2 GB.
        file = write_model(
            bench.scratch / "memory.safetensors", stages, RESIDENT_BYTES, sparse=True
        )
        for reading in ("buffered", "direct"):
            done = bench.run_pass(file, reading, "both")
            rows.append(
                Row(
                    f"Peak resident memory, {done.stages} stages, {reading}",
                    format_mib(done.peak_bytes),
                    f"{format_mib(NEEDED_BYTES)} of slots and resident tensors",
                    target=f"at most {format_mib(LIMIT_BYTES)}",
                    met=done.peak_bytes <= LIMIT_BYTES,
                )
            )
        file.unlink()
    return rows
