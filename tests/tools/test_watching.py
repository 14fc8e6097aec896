"""Prometheus's parser reads the metrics, and pprof the profile of a process that was killed."""

import os
import subprocess
import time

from prometheus_client.parser import text_string_to_metric_families

from running import BUILD, PROGRAMS, ToolTest

MIB = 1 << 20


class Watching(ToolTest):
    def samples(self, name):
        text = (self.folder / name).read_bytes().decode()
        families = list(text_string_to_metric_families(text))
        self.assertEqual(len(families), len({family.name for family in families}))
        self.assertEqual({family.type for family in families}, {"gauge", "counter"})
        samples = [sample for family in families for sample in family.samples]
        self.assertEqual(len(samples), len({(it.name, str(it.labels)) for it in samples}))
        return samples

    def test_names_stay_text(self):
        names = ["", "twin", "twin", 'a"} 1\nup{b="', "c:\\new\\", "é, \t#{}=%s"]
        self.output_of(PROGRAMS / "named_pools", *names, b"\xff")
        samples = self.samples("pools.prom")
        live = [(it.labels["pool"], it.value) for it in samples if it.name == "libpool_live_bytes"]
        self.assertEqual(live, [(it, n * MIB) for n, it in enumerate([*names, "\ufffd"], start=1)])
        failed = {it.labels["code"]: it.value for it in samples if "code" in it.labels and it.value}
        self.assertEqual(failed, {"limit_exceeded": 7})

    def grow_and_kill(self, name, live_bytes, **settings):
        """Grows a server twice, and each time waits for the file to say so."""
        environment = os.environ | settings | {"LD_PRELOAD": str(BUILD / "lib/libpool_malloc.so")}
        server = subprocess.Popen(
            [PROGRAMS / "growing_server"], cwd=self.folder, env=environment, stdin=subprocess.PIPE
        )
        self.enterContext(server)
        self.addCleanup(server.kill)
        deadline = time.monotonic() + 300
        for wanted in (100 * MIB, 200 * MIB):
            os.write(server.stdin.fileno(), b".")
            while not (self.folder / name).exists() or live_bytes() < 0.85 * wanted:
                self.assertLess(time.monotonic(), deadline)
                time.sleep(0.2)
        server.kill()
        server.wait()
        self.assertAlmostEqual(live_bytes(), 200 * MIB, delta=30 * MIB)
        self.assertLessEqual(set(os.listdir(self.folder)), {name, name + ".tmp"})

    def test_the_preload_keeps_its_metrics_fresh(self):
        name = 'a "b".prom'

        def live_bytes():
            (live,) = (it for it in self.samples(name) if it.name == "libpool_live_bytes")
            self.assertEqual(live.labels["file"], name)
            return live.value

        self.grow_and_kill(name, live_bytes, POOL_MALLOC_METRICS=name)

    def test_a_killed_server_leaves_a_recent_profile(self):
        def live_bytes():
            table = self.output_of("go", "tool", "pprof", "-top", "-unit=byte", "heap.pb")
            rows = [row.split() for row in table.splitlines()]
            return sum(float(row[0].rstrip("B")) for row in rows if row[-1:] == ["serve"])

        self.grow_and_kill("heap.pb", live_bytes, POOL_MALLOC_PROFILE="heap.pb")

    def test_the_process_ends_with_its_own_last_thread(self):
        preload = f"LD_PRELOAD={BUILD}/lib/libpool_malloc.so"
        server = ["env", preload, "POOL_MALLOC_METRICS=heap.prom", PROGRAMS / "growing_server"]
        subprocess.run(server, cwd=self.folder, stdin=subprocess.DEVNULL, timeout=300, check=True)
        self.assertEqual(os.listdir(self.folder), ["heap.prom"])
