# make test-miri   the tests of the unsafe crates under Miri, with its aliasing and data race checks
#
# It needs `rustup toolchain install nightly --component miri,rust-src`.

# MIRI_TESTS selects tests by name.
MIRI_TOOLCHAIN ?= nightly
MIRI_PACKAGES ?= pool-base pool-engine
# An `Address` is a number, so pointers are made from numbers.
MIRI_FLAGS := -Zmiri-permissive-provenance

.PHONY: test-miri
test-miri:
	MIRIFLAGS='$(MIRI_FLAGS) $(MIRIFLAGS)' rustup run $(MIRI_TOOLCHAIN) cargo miri test --locked \
	  --target-dir $(BUILD)/miri $(addprefix --package ,$(MIRI_PACKAGES)) -- $(MIRI_TESTS)
