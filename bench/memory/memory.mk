# make bench-memory   resident memory at the peak and at rest, with libpool and its peers as malloc,
#                     then the figures for the memory of pools
#
# It needs what the malloc rows of `make bench` do, and a PostgreSQL server. For tuning:
#   make bench-memory ROWS="sparse postgres" MALLOCS=glibc   (ROWS leaves the figures out)
#   LD_PRELOAD=... $(BUILD)/bench/memory-jobs sparse   (--list names the jobs)
#
# Include this file after bench/bench.mk.

# MALLOCS counts only if it is the caller's: its default is the speed benchmark's set of peers.
MEMORY_MALLOCS := libpool \
  $(if $(filter file,$(origin MALLOCS)),glibc jemalloc mimalloc tcmalloc,$(MALLOCS))
MEMORY_FIGURES := spare-bytes eviction device-sleepers device-herd
MEMORY_JOBS := $(wildcard bench/memory/jobs/*.c) bench/support/system.c
# A compiler that knows malloc and free drops calls, and takes calloc's zeros on trust.
MEMORY_CFLAGS = $(BENCH_CFLAGS) -D_GNU_SOURCE -fno-builtin

$(BENCH_BUILD)/memory-jobs: $(wildcard bench/memory/jobs/*) bench/memory/memory.mk $(BENCH_SHARED)
	@mkdir -p $(@D)
	$(CC) $(MEMORY_CFLAGS) $(MEMORY_JOBS) -o $@ -ldl

.PHONY: bench-memory lint-bench-memory

# The figures are printed even after a row has failed.
bench-memory: $(BENCH_BUILD)/memory-jobs $(LAUNCHER) $(if $(ROWS),,$(BENCH_BUILD)/figures) \
    $(filter $(BUILD)/% $(PEER_BUILD)/%,$(foreach name,$(MEMORY_MALLOCS),$($(name)_PRELOAD)))
	@PYTHONPATH=bench/driver $(PYTHON) -B bench/memory/driver $< --launcher $(LAUNCHER) --rows $(ROWS) \
	  --mallocs $(foreach name,$(MEMORY_MALLOCS),$(name)=$($(name)_PRELOAD)); status=$$?; \
	  $(if $(ROWS),,echo; $(BENCH_BUILD)/figures $(MEMORY_FIGURES) &&) exit $$status

lint-bench-memory:
	$(CC) $(MEMORY_CFLAGS) $(MEMORY_JOBS) -fsyntax-only
	MYPYPATH=bench/driver mypy --strict --cache-dir $(BUILD)/mypy-memory bench/memory/driver
