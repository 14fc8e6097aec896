# make example-llm PROMPT='Why is the sky blue?' MAX_TOKENS=200
#
# The first run downloads the model, 270 MB, with curl.

MAX_TOKENS ?= 128

MODELS := $(BUILD)/models
LLM_MODEL := $(MODELS)/HuggingFaceTB/SmolLM2-135M-Instruct
LLM_MODEL_FILES := $(addprefix $(LLM_MODEL)/,model.safetensors vocab.json merges.txt)

LLM := $(BUILD)/examples/llm
LLM_HEADERS := $(wildcard examples/llm/*.h) include/pool.h examples/llm/llm.mk
LLM_SOURCES := $(wildcard examples/llm/*.c)
# Without fused multiply-adds, every machine rounds the sums alike.
LLM_CFLAGS = $(POOL_CFLAGS) -std=gnu11 -O3 -g -ffp-contract=off

$(MODELS)/%:
	@examples/llm/download.sh $* $@

$(LLM): $(LLM_SOURCES) $(LLM_HEADERS) $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(LLM_CFLAGS) $(LLM_SOURCES) -o $@ $(POOL_LIBS) -lm

.PHONY: example-llm
example-llm: $(LLM) $(LLM_MODEL_FILES)
	@$(LLM) $(LLM_MODEL) "$$LLM_PROMPT" '$(MAX_TOKENS)'
