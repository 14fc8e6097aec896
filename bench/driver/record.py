"""Records a trace of each job."""

import argparse
from pathlib import Path

from applications import JOBS
from traces import Traces

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--replay", type=Path, required=True, help="pool-replay")
parser.add_argument("--recorder", type=Path, required=True, help="libpool_malloc.so")
parser.add_argument("--launcher", type=Path, required=True)
options = parser.parse_args()

traces = Traces(options.folder, options.replay)
options.folder.mkdir(parents=True, exist_ok=True)
for job in JOBS:
    traces.record(options.launcher, job, options.recorder)
