"""A job from CSV to Parquet, through a join, a sort and a group-by, on the example's pool."""

import ctypes
import gc
import json
import os
import tempfile
import time
import unittest
from collections import Counter
from pathlib import Path

import pool_arrow
import pyarrow
from pyarrow import csv, parquet

ADAPTER = os.environ["POOL_ARROW_ADAPTER"]
ORDERS, CUSTOMERS, REGIONS = 300_000, 5000, 7
POOL_REPORT_JSON = 1
# Arrow's threads may free into a proxy after the job has returned.
KEPT_ALIVE: list[pyarrow.MemoryPool] = []


def order(number: int) -> tuple[int, int]:
    return number * 7919 % CUSTOMERS, number * 31 % 1000


def revenue_by_region(folder: Path) -> dict[str, int]:
    pool = pyarrow.default_memory_pool()
    orders, customers = (
        csv.read_csv(folder / name, memory_pool=pool) for name in ("orders.csv", "customers.csv")
    )
    joined = orders.join(customers, "customer").sort_by("note")
    parquet.write_table(joined, folder / "joined.parquet", memory_pool=pool)
    totals = parquet.read_table(folder / "joined.parquet").group_by("region")
    rows = totals.aggregate([("cents", "sum")]).to_pylist()
    return {row["region"]: row["cents_sum"] for row in rows}


class Job(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.addCleanup(pyarrow.set_memory_pool, pyarrow.default_memory_pool())
        orders = ("{},{},order {}\n".format(*order(n), n) for n in range(ORDERS))
        (self.folder / "orders.csv").write_text("customer,cents,note\n" + "".join(orders))
        customers = (f"{n},region {n % REGIONS}\n" for n in range(CUSTOMERS))
        (self.folder / "customers.csv").write_text("customer,region\n" + "".join(customers))
        self.expected: Counter[str] = Counter()
        for customer, cents in map(order, range(ORDERS)):
            self.expected[f"region {customer % REGIONS}"] += cents

    def live_bytes_by_libpool(self) -> int:
        path = self.folder / "report.json"
        save_report = ctypes.CDLL(ADAPTER).pool_save_report
        self.assertEqual(save_report(None, POOL_REPORT_JSON, bytes(path)), 0)
        return sum(pool["live_bytes"] for pool in json.loads(path.read_text())["pools"])

    def wait_until_empty(self, pool: pyarrow.MemoryPool) -> None:
        gc.collect()
        for _ in range(3000):
            if pool.bytes_allocated() == 0 and self.live_bytes_by_libpool() == 0:
                return
            time.sleep(0.01)
        self.fail(f"{pool.bytes_allocated()} bytes are never freed")

    def test_the_answer_is_right_and_the_counts_are_arrows_own(self) -> None:
        pool = pool_arrow.create(ADAPTER)
        proxy = pyarrow.proxy_memory_pool(pool)
        KEPT_ALIVE.append(proxy)
        pyarrow.set_memory_pool(proxy)
        self.assertEqual(revenue_by_region(self.folder), self.expected)
        self.wait_until_empty(proxy)

        self.assertEqual(pool.backend_name, "libpool")
        self.assertEqual(pool.bytes_allocated(), 0)
        self.assertEqual(pool.total_bytes_allocated(), proxy.total_bytes_allocated())
        self.assertEqual(pool.num_allocations(), proxy.num_allocations())
        # Threads' calls reach the two pools in different orders, so their peaks may differ.
        self.assertTrue(ORDERS * 40 < pool.max_memory() < pool.total_bytes_allocated())

    def test_a_table_is_in_the_pool_and_counted(self) -> None:
        pool = pool_arrow.create(ADAPTER)
        options = csv.ReadOptions(use_threads=False)
        table = csv.read_csv(self.folder / "orders.csv", options, memory_pool=pool)
        self.assertGreaterEqual(pool.bytes_allocated(), table.nbytes)
        self.assertGreaterEqual(self.live_bytes_by_libpool(), table.nbytes)
        del table
        self.wait_until_empty(pool)

    def test_a_job_over_the_limit_fails_with_the_reason_and_leaks_nothing(self) -> None:
        limit = 4 << 20
        pool = pool_arrow.create(ADAPTER, limit)
        pyarrow.set_memory_pool(pool)
        with self.assertRaisesRegex(pyarrow.ArrowMemoryError, 'pool "arrow".*limit of 4 MiB'):
            revenue_by_region(self.folder)
        self.wait_until_empty(pool)
        self.assertTrue(0 < pool.max_memory() <= limit)
