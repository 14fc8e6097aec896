"""What the kernel knows of a process's memory, in bytes."""

import re
from pathlib import Path


def read_sizes(file: Path) -> dict[str, int]:
    fields = re.findall(r"^(\w+):\s+(\d+) kB$", file.read_text(), re.MULTILINE)
    return {name: int(kib) * 1024 for name, kib in fields}


def sizes_of(pid: int) -> dict[str, int]:
    """The peak is only in status, and only smaps counts pages exactly."""
    return read_sizes(Path(f"/proc/{pid}/status")) | read_sizes(Path(f"/proc/{pid}/smaps_rollup"))


def has_mapped(pid: int, file: Path) -> bool:
    return f" {file.resolve()}\n" in Path(f"/proc/{pid}/maps").read_text()
