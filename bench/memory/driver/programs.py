"""The real programs of the speed benchmark. They exit, so they have only a peak."""

import os
from functools import partial
from pathlib import Path

import preload
from loader import preloading, require_binding
from redis_keys import require_redis_binding
from runs import Libraries, Outcomes, Row, Usage, side_by_side

MOST_GIB = 1


def measure_program(name: str, libraries: Libraries) -> Outcomes:
    # A run with no preload comes first, to set the output that the others must match.
    outputs: dict[str, bytes] = {}
    preload.run_program(name, {"PATH": os.environ["PATH"]}, outputs)

    def run(library: Path) -> Usage:
        require_binding(["env", "--version"], library)  # any program shows that it loads
        environment = preloading(library) | preload.PLAIN_MALLOC
        return Usage(preload.run_program(name, environment, outputs).peak_bytes)

    return side_by_side(run, MOST_GIB, libraries)


def run_redis_load(library: Path) -> Usage:
    require_redis_binding(library)
    return Usage(preload.run_redis(preloading(library)).peak_bytes)


def list_rows() -> list[Row]:
    rows = []
    for row in preload.ROWS:
        if (name := row.name.removeprefix("malloc-")) in preload.PROGRAMS:
            program = str(preload.PROGRAMS[name][0])
            rows.append(Row(name, row.title, partial(measure_program, name), (program,)))
        elif name == "redis":
            measure = partial(side_by_side, run_redis_load, MOST_GIB)
            rows.append(Row(name, row.title, measure, ("redis-server", "redis-benchmark")))
    return rows
