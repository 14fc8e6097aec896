# make test-loom   the models in this folder. LOOM_MAX_PREEMPTIONS=4 searches further.

# The flag changes every crate, so the build has a folder of its own.
LOOM_CARGO = RUSTFLAGS='--cfg loom' CARGO_TARGET_DIR=$(BUILD)/loom $(CARGO)

.PHONY: test-loom lint-loom
test-loom:
	$(LOOM_CARGO) test --locked --package loom-models -- --nocapture

lint-loom:
	$(LOOM_CARGO) clippy --locked --package loom-models --package pool-base --package pool-engine \
	  --lib --test '*' -- -D warnings
