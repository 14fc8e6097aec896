"""Preloads an allocator, and proves that a program calls it."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from runs import TIMEOUT_SECONDS, RunFailed


def preloading(library: Path) -> dict[str, str]:
    """Nothing else is inherited, so no setting of the caller's can change a default."""
    return {"PATH": os.environ["PATH"], "LD_PRELOAD": str(library)}


def require_binding(command: Sequence[str | Path], library: Path, symbol: str = "malloc") -> None:
    """The loader goes on without a library that it cannot load, and a program may bring its own
    allocator. So this runs a command that exits at once, and reads the loader's trace."""
    tracing = preloading(library) | {"LD_DEBUG": "bindings", "LD_BIND_NOW": "1"}
    trace = subprocess.run(
        command, env=tracing, capture_output=True, text=True, check=True, timeout=TIMEOUT_SECONDS
    ).stderr
    if f"binding file {command[0]} [0] to {library} [0]: normal symbol `{symbol}'" not in trace:
        raise RunFailed("not preloaded")
