"""Idle PostgreSQL connections, each after one large sort in memory."""

import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from postgres_server import Connection, find_server, postgres_server
from procfs import has_mapped, sizes_of
from runs import REST_SECONDS, Row, RunFailed, Usage, side_by_side

MOST_GIB = 2
CONNECTIONS = 20
SORTED_ROWS = 400_000
# With no room for temporary files, a sort that spills is an error and not a smaller figure.
SETTINGS = {"work_mem": "256MB", "temp_file_limit": "0", "jit": "off"}
# The keys are a permutation, so every row's place and text can be checked after the sort.
COUNT_ROWS_IN_PLACE = f"""
    SELECT count(*) FILTER (WHERE key = place - 1 AND padded = repeat(' ', 80) || key)
    FROM (SELECT *, row_number() OVER (ORDER BY key) AS place
          FROM (SELECT key, repeat(' ', 80) || key AS padded
                FROM (SELECT generate_series(1, {SORTED_ROWS}) * 7919::bigint % {SORTED_ROWS} AS key
                     ) AS keys
                OFFSET 0) AS unsorted) AS sorted"""


def peak_anonymous_bytes(sizes: dict[str, int]) -> int:
    """The kernel keeps only the whole peak, but a backend's other pages come early and stay."""
    return max(sizes["VmHWM"] - sizes["RssFile"] - sizes["RssShmem"], sizes["Anonymous"])


def run(library: Path) -> Usage:
    with postgres_server(library, SETTINGS) as folder, ExitStack() as connections:
        backends = []
        for _ in range(CONNECTIONS):
            connection = connections.enter_context(closing(Connection(folder)))
            backends.append(connection.ask_number("SELECT pg_backend_pid()"))
            if not has_mapped(backends[-1], folder / library.name):
                raise RunFailed("not preloaded")
            if connection.ask_number(COUNT_ROWS_IN_PLACE) != SORTED_ROWS:
                raise RunFailed("wrong bytes")
        time.sleep(REST_SECONDS)
        sizes = list(map(sizes_of, backends))
    return Usage(sum(map(peak_anonymous_bytes, sizes)), sum(each["Anonymous"] for each in sizes))


ROW = Row(
    "postgres",
    f"{CONNECTIONS} idle connections after one sort each",
    partial(side_by_side, run, MOST_GIB),
    (find_server(),),
)
