# make fuzz   fuzzes each parser of model files for FUZZ_SECONDS
#
# It needs `cargo install cargo-fuzz`. What it learns stays in fuzz/corpus, and an input that breaks
# a promise is left in fuzz/artifacts. For one parser:
#   make fuzz FUZZ_TARGETS=gguf FUZZ_SECONDS=600

FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard fuzz/targets/*.rs)))
FUZZ_BUILD ?= $(BUILD)/fuzz

# A header may take 100 MB, and nothing else should come near that.
FUZZ_LIMITS := -max_len=4096 -malloc_limit_mb=128 -timeout=10

.PHONY: fuzz lint-fuzz

# The parsers have no unsafe code, and a sanitizer would need a nightly compiler.
fuzz:
	set -e; for target in $(FUZZ_TARGETS); do \
	  mkdir -p fuzz/corpus/$$target; \
	  $(CARGO) fuzz run --sanitizer none --target-dir $(FUZZ_BUILD) $$target \
	    fuzz/corpus/$$target fuzz/seeds/$$target -- $(FUZZ_LIMITS) \
	    -dict=fuzz/dictionaries/$$target.dict -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1; \
	done

lint-fuzz:
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --manifest-path fuzz/Cargo.toml --target-dir $(FUZZ_BUILD) --locked \
	  --no-default-features -- -D warnings
