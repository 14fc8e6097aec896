CARGO ?= cargo

.PHONY: all test lint

all:
	$(CARGO) build --release --locked

test: all
	$(CARGO) test --locked

lint:
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
