# make bench           times libpool beside its peers and draws docs/speed.svg, then runs
#                      bench-scaling, bench-figures, bench-pmr and bench-pipeline
# make bench-figures   libpool's own targets for memory use, copying and the cost of a failure
#
# For tuning: make bench ROWS="pair churn" PEERS=mimalloc ROUNDS=3 (ROWS leaves the rest out)
#             make bench ROWS="hard preload" MALLOCS=mimalloc   (whole tables)
#             make bench ROWS="traces" ROUNDS=3   (or single ones, such as trace-lua)
#             make bench ROWS="shared-churn nested open open-no-fd open-frame"   (the providers' table)
#             make bench ROWS=probes   (patterns that no traced program has)
#             make bench PEERS=mimalloc-theap   (an extra peer: mimalloc's thread-bound handles)
#             make bench-figures FIGURES="vector failure"
#             perf record $(BUILD)/bench/libpool churn 10   (ten times the work; --list names rows)
#
# Include this file after examples/examples.mk, which builds SQLite and Lua, preload/preload.mk
# and crates/replay/replay.mk.

PYTHON ?= python3
PEERS ?= mimalloc mimalloc-stock jemalloc umf-scalable umf-disjoint
MALLOCS ?= mimalloc snmalloc jemalloc tcmalloc tbbmalloc glibc
ROUNDS ?= 12

include bench/sources/sources.mk

libpool_LIBS = $(POOL_LIBS)
libpool_LIBRARY = $(LIBRARY)
libpool_PRELOAD = $(PRELOAD_LIBRARY)

# The part of a name before a dash picks the adapter and the library; the rest is a variant.
ALLOCATORS := libpool libpool-shared mimalloc mimalloc-stock mimalloc-theap jemalloc \
  umf-scalable umf-disjoint umf-shared malloc
family = $(firstword $(subst -, ,$(1)))
pinned_version = $(shell sed -n 's/^$(1)==//p' bench/sources/requirements.txt)
malloc_CFLAGS := -fno-builtin-malloc -fno-builtin-free
mimalloc-stock_VARIANT := -DUSE_DEFAULTS
mimalloc-theap_VARIANT := -DUSE_THEAP
umf-scalable_VARIANT = -DPACKAGE_VERSIONS='"$(call pinned_version,umf) with TBB $(call pinned_version,tbb)"'
umf-disjoint_VARIANT = -DPACKAGE_VERSIONS='"$(call pinned_version,umf)"' -DUSE_DISJOINT
libpool-shared_VARIANT := -DUSE_SHARED_MEMORY
umf-shared_VARIANT = $(umf-disjoint_VARIANT) -DUSE_SHARED_MEMORY

# What the rows of bench/driver/providers.py run, whatever PEERS is.
shared-churn_NEEDS := libpool-shared
nested_NEEDS := mimalloc
open_NEEDS := libpool-shared umf-shared
open-no-fd_NEEDS := $(open_NEEDS)
open-frame_NEEDS := $(open_NEEDS)
ROWS_NEED := $(foreach row,$(or $(ROWS),shared-churn nested open),$($(row)_NEEDS))
MALLOC_ROWS := preload stress traces malloc-% trace-%
PRELOADED := $(if $(filter $(MALLOC_ROWS),$(or $(ROWS),traces)),libpool $(MALLOCS))
POOLED := $(if $(filter-out $(MALLOC_ROWS),$(or $(ROWS),pool)),$(PEERS))

BENCH_BUILD := $(BUILD)/bench
BENCH_CFLAGS = $(POOL_CFLAGS) -std=gnu11 -O2 -g -pthread -iquote bench
BENCH_SHARED := $(wildcard bench/support/*) bench/bench.mk
BENCH_WORKLOADS := $(wildcard bench/workloads/*.c bench/support/*.c)
BENCH_FIGURES := $(wildcard bench/figures/*.c) bench/support/system.c
BENCH_GUESTS := $(BUILD)/guests/O2/sqlite.o $(BUILD)/guests/O2/lua.o

# Aligned functions keep an adapter's size from shifting the code that all binaries share.
compile_workloads = $(CC) $(BENCH_CFLAGS) -falign-functions=64 $(GUEST_CFLAGS) \
  $($(call family,$(1))_CFLAGS) $($(1)_VARIANT) -DADAPTER='"adapters/$(call family,$(1)).h"' \
  -DTRACES='"$(abspath $(BENCH_BUILD))/traces"' \
  $(BENCH_WORKLOADS) bench/adapters/$(call family,$(1)).c

define allocator_rules
$(BENCH_BUILD)/$(1): $(wildcard bench/workloads/* bench/adapters/*) $(BENCH_SHARED) \
    $(BENCH_GUESTS) $($(2)_LIBRARY)
	@mkdir -p $$(@D)
	@echo "$(CC) $$@"
	@$$(call compile_workloads,$(1)) $(BENCH_GUESTS) -o $$@ $$($(2)_LIBS) $(GUEST_LIBS)

lint-bench-$(1): $(GUEST_SOURCES).stamp $($(2)_HEADERS)
	@$$(call compile_workloads,$(1)) -fsyntax-only
endef
$(foreach name,$(ALLOCATORS),$(eval $(call allocator_rules,$(name),$(call family,$(name)))))

$(BENCH_BUILD)/figures: $(wildcard bench/figures/*) $(BENCH_SHARED) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(BENCH_CFLAGS) $(BENCH_FIGURES) -o $@ $(POOL_LIBS) -lm

LAUNCHER := $(BENCH_BUILD)/launcher
$(LAUNCHER): bench/launcher.c $(BENCH_SHARED)
	@mkdir -p $(@D)
	$(CC) $(BENCH_CFLAGS) -static $< -o $@

# They show the programs, and not libpool, so any build of it can record them.
BENCH_TRACES := $(BENCH_BUILD)/traces/recorded
$(BENCH_TRACES): $(wildcard bench/programs/*) bench/driver/applications.py \
    | $(LAUNCHER) $(if $(wildcard $(BENCH_TRACES)),,$(PRELOAD_LIBRARY) $(REPLAY))
	$(PYTHON) -B bench/driver/record.py $(@D) --replay $(REPLAY) --recorder $(PRELOAD_LIBRARY) \
	  --launcher $(LAUNCHER)
	touch $@

BENCH_BLOCKS := $(BENCH_BUILD)/traces/drawn
$(BENCH_BLOCKS): $(BENCH_TRACES) bench/driver/draw.py
	$(PYTHON) -B bench/driver/draw.py $(@D) --replay $(REPLAY)
	touch $@

.PHONY: bench bench-figures check-launcher lint-bench $(ALLOCATORS:%=lint-bench-%)

bench: $(addprefix $(BENCH_BUILD)/,libpool $(POOLED) $(ROWS_NEED) malloc launcher) $(BENCH_BLOCKS) \
    $(foreach name,$(PRELOADED),$(REPLAY) $($(name)_PRELOAD))
	@$(PYTHON) -B bench/driver $(BENCH_BUILD) --rounds $(ROUNDS) --peers $(POOLED) --replay $(REPLAY) \
	  --mallocs $(foreach name,$(PRELOADED),$(name)=$($(name)_PRELOAD)) \
	  $(if $(ROWS),--rows $(ROWS),--chart docs/speed.svg)
	$(if $(ROWS),,@for more in scaling figures pmr pipeline; do \
	  echo && $(MAKE) --silent --no-print-directory bench-$$more || exit; done)

bench-figures: $(BENCH_BUILD)/figures
	@$< $(FIGURES)

check-launcher: $(LAUNCHER)
	$(PYTHON) -B bench/driver/check_launcher.py $<

lint-bench: $(ALLOCATORS:%=lint-bench-%) check-launcher
	$(CC) $(BENCH_CFLAGS) $(BENCH_FIGURES) -fsyntax-only
