"""Records the jobs' calls to malloc, and replays them on each malloc in turn."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from applications import JOBS, preloading, run_job
from measure import FLOOR, TIMEOUT_SECONDS, Results, Row, Timing, take_turns

ROWS = [Row(f"trace-{name}", "traces", job.title) for name, job in JOBS.items()]


@dataclass(frozen=True)
class Traces:
    folder: Path
    command: Path  # pool-replay

    def path_of(self, job: str) -> Path:
        return self.folder / f"{job}.trace"

    def record(self, launcher: Path, job: str, recorder: Path) -> None:
        print(f"recording {job}", file=sys.stderr)
        with TemporaryDirectory(dir=self.folder) as scratch:
            pattern = str(Path(scratch, "%p").resolve())
            run_job(launcher, JOBS[job], preloading(recorder) | {"POOL_MALLOC_TRACE": pattern})
            # Of a compiler's processes, one does the work.
            longest = max(Path(scratch).iterdir(), key=lambda path: path.stat().st_size)
            longest.rename(self.path_of(job))

    def replay(self, job: str, library: Path | None) -> Timing:
        """With no library, it is on no allocator at all."""
        options = ["--json", "--parallel", "--warm", "--on", "malloc" if library else "nothing"]
        output = subprocess.check_output(
            [self.command, *options, self.path_of(job)],
            env=preloading(library) if library else None,
            timeout=TIMEOUT_SECONDS,
        )
        report = json.loads(output)
        if library and library.resolve().name not in report["on"]:
            raise subprocess.SubprocessError(f"it ran on {report['on']}, and not on {library}")
        calls = report["recorded"]["calls"]
        return Timing(
            report["cpu_seconds"] * 1e9 / calls, report["peak_resident_bytes"] or 0, calls
        )

    def measure(self, libraries: dict[str, Path], rows: list[Row], rounds: int) -> Results:
        def run(allocator: str, row: Row) -> Timing:
            return self.replay(row.name.removeprefix("trace-"), libraries.get(allocator))

        return take_turns([*libraries, FLOOR], rows, rounds, run)
