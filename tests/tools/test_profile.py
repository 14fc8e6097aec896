"""pprof reads the profiles, and gives each call site its bytes to within a tenth."""

from running import BUILD, PROGRAMS, ToolTest

INTERVAL = str(64 << 10)


class Profile(ToolTest):
    def bytes_by_function(self, index):
        options = ["-top", "-unit=byte", "-nodefraction=0", f"-sample_index={index}"]
        table = self.output_of("go", "tool", "pprof", *options, "heap.pb")
        rows = [row.split() for row in table.partition("cum%\n")[2].splitlines()]
        return {row[5]: float(row[0].rstrip("B")) for row in rows}

    def check(self, memory, **environment):
        truth = self.output_of(PROGRAMS / "known_workload", memory, INTERVAL, **environment)
        sites = [line.split() for line in truth.splitlines()]
        self.assertEqual(len(sites), 8)
        errors = []
        for column, index in enumerate(["alloc_space", "inuse_space"], start=1):
            estimates = self.bytes_by_function(index)
            for site in sites:
                true, estimate = int(site[column]), estimates.get(site[0], 0)
                self.assertAlmostEqual(estimate, true, delta=true / 10, msg=f"{index} of {site}")
                errors.append(abs(estimate - true) / max(true, 1))
        print(f"Largest error of the profile on {memory}: {max(errors):.1%}")

    def test_on_os_memory(self):
        self.check("os")

    def test_when_a_sweep_finds_more_than_a_run(self):
        truth = self.output_of(PROGRAMS / "known_workload", "os", str(256 << 10))
        name, true, _ = truth.splitlines()[0].split()
        estimate = self.bytes_by_function("alloc_space")[name]
        self.assertAlmostEqual(estimate, int(true), delta=int(true) / 50)

    def test_at_the_default_pace(self):
        # The interval stretches with the machine's speed, so only the total is steady.
        truth = self.output_of(PROGRAMS / "known_workload", "os", "0")
        total = sum(int(line.split()[1]) for line in truth.splitlines())
        estimate = sum(self.bytes_by_function("alloc_space").values())
        self.assertAlmostEqual(estimate, total, delta=total / 10)

    def test_on_a_simulated_gpu(self):
        self.check("cuda", LD_LIBRARY_PATH=str(BUILD / "gpu/simulation"))

    def test_under_the_preload(self):
        preload = str(BUILD / "lib/libpool_malloc.so")
        settings = {"POOL_MALLOC_PROFILE": "heap.pb", "POOL_MALLOC_PROFILE_INTERVAL": INTERVAL}
        self.check("malloc", LD_PRELOAD=preload, **settings)
