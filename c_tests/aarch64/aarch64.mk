# The C tests on AArch64, under qemu-user. C_TESTS="fork trim." selects some.
AARCH64 := $(BUILD)/aarch64
AARCH64_TARGET := aarch64-unknown-linux-gnu
AARCH64_CC ?= aarch64-linux-gnu-gcc
AARCH64_SYSROOT ?= /usr/aarch64-linux-gnu
AARCH64_LIBRARY := $(AARCH64)/lib/libpool.so
AARCH64_OBJECTS := $(patsubst %.c,$(AARCH64)/objects/%.o,$(C_TEST_SOURCES) c_tests/aarch64/mmap.c)
# One for each page size.
AARCH64_RUNS := test-aarch64-4096 test-aarch64-65536

.PHONY: test-aarch64 $(AARCH64_RUNS)
test-aarch64: $(AARCH64_RUNS)

# The default CPU is slower to emulate, and its vector loads fault wrongly with large pages.
$(AARCH64_RUNS): test-aarch64-%: $(AARCH64)/c_tests-%
	env -u POOL_PRINT_ERRORS -u POOL_BACKTRACE POOL_TEST_EMULATED=1 \
		qemu-aarch64 -cpu neoverse-n1 -L $(AARCH64_SYSROOT) -p $* $< $(C_TESTS)

# The release build, with its TLS and assembly, less the slowest optimisations.
$(AARCH64_LIBRARY): $(SOURCES) c_tests/aarch64/cargo.sh
	MAKEFLAGS= CARGO='$(CARGO)' c_tests/aarch64/cargo.sh $(AARCH64)/toolchain build --locked \
		--release --target $(AARCH64_TARGET) --target-dir $(AARCH64) --features test-hooks \
		--config 'target.$(AARCH64_TARGET).linker="$(AARCH64_CC)"' \
		--config 'profile.release.lto="off"' --config profile.release.codegen-units=4 \
		--config profile.release.opt-level=2
	install -D $(AARCH64)/$(AARCH64_TARGET)/release/libpool.so $(@D)/$(SONAME)
	ln -sf $(SONAME) $@

# Only the support code has loops that are worth the time to optimise.
$(AARCH64)/objects/c_tests/support/%.o: AARCH64_CFLAGS := -O1
$(AARCH64)/objects/%.o: %.c $(wildcard c_tests/support/*.h) include/pool.h
	@mkdir -p $(@D)
	$(AARCH64_CC) -std=gnu11 -D_GNU_SOURCE -g $(AARCH64_CFLAGS) -pthread $(POOL_CFLAGS) -c $< -o $@

$(AARCH64)/c_tests-4096: $(AARCH64_OBJECTS)
# The suites that ask nothing of a kernel do not depend on its page size either.
$(AARCH64)/c_tests-65536: $(filter-out $(HOST_ONLY_SUITES:%=$(AARCH64)/objects/c_tests/%.o),$(AARCH64_OBJECTS))
$(AARCH64)/c_tests-4096 $(AARCH64)/c_tests-65536: $(AARCH64_LIBRARY)
	$(AARCH64_CC) -pthread $(filter %.o,$^) -L$(dir $(AARCH64_LIBRARY)) -lpool -ldl -Wl,-rpath,'$$ORIGIN/lib' -o $@
