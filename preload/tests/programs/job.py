"""Builds, packs and unpacks data in threads, while it forks workers that do the same."""

import hashlib
import json
import multiprocessing
import random
import re
import subprocess
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor


def digest(seed: int) -> str:
    chance = random.Random(seed)
    table = {f"key{i}": ["ab" * chance.randrange(300), chance.random()] for i in range(4000)}
    text = json.dumps(table)
    assert json.loads(zlib.decompress(zlib.compress(text.encode()))) == table
    return hashlib.sha256(re.sub(r"(ab){7}", "c", text).encode()).hexdigest()


# Forking beside threads is the point.
warnings.simplefilter("ignore", DeprecationWarning)
with ThreadPoolExecutor(4) as threads:
    from_threads = threads.map(digest, range(12))
    with multiprocessing.get_context("fork").Pool(3) as workers:
        from_forks = workers.map(digest, range(12))
    assert list(from_threads) == from_forks
print(subprocess.check_output(["sort"], input="\n".join(from_forks), text=True))
