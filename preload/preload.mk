PRELOAD_LIBRARY := $(BUILD)/lib/libpool_malloc.so

$(PRELOAD_LIBRARY): $(SOURCES) $(wildcard preload/src/*.rs) preload/Cargo.toml preload/build.rs
	$(CARGO) build --locked --release --target-dir target --package libpool-malloc
	install -D target/release/$(@F) $@

include preload/tests/tests.mk
