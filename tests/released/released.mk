# make test-released   the last release's examples, built with its headers, on today's library
#
# It needs the git history, and downloads the language model of `make example-llm`.

RELEASED_COMMIT := 203466f
RELEASED := $(BUILD)/released/$(RELEASED_COMMIT)
RELEASED_SOURCE := $(RELEASED)/source
RELEASED_STUB := $(RELEASED)/stub/libpool.so
RELEASED_FLAGS := -g -I$(RELEASED_SOURCE)/include
RELEASED_LIBS := -L$(dir $(RELEASED_STUB)) -lpool

RELEASED_C := $(addprefix $(RELEASED)/,quickstart send_frame pipeline_chain \
  $(addprefix providers/,callbacks fixed file shared_memory fallback nested faulty))
RELEASED_CPP := $(addprefix $(RELEASED)/cpp/,containers device pipeline)
RELEASED_GUESTS := $(RELEASED)/sqlite $(RELEASED)/lua

.PHONY: test-released
test-released: $(LIBRARY) $(RELEASED_C) $(RELEASED_CPP) $(RELEASED_GUESTS) $(RELEASED)/llm \
    $(LLM_MODEL_FILES)
	tests/released/run.sh $(dir $(LIBRARY)) $(RELEASED) $(LLM_MODEL) \
	  $(patsubst $(RELEASED)/%,%,$(RELEASED_C) $(RELEASED_CPP))

$(RELEASED_SOURCE).stamp:
	mkdir -p $(RELEASED_SOURCE)
	git archive --output=$(RELEASED_SOURCE).tar $(RELEASED_COMMIT) \
	  examples include tests/abi/baseline.txt
	tar -xf $(RELEASED_SOURCE).tar -C $(RELEASED_SOURCE)
	touch $@

# A link takes only the soname and the names from a library, so the release need not be built.
$(RELEASED_STUB): $(RELEASED_SOURCE).stamp
	@mkdir -p $(@D)
	sed -n 's/^function \([a-z_0-9]*\):.*/void \1(void) {}/p' \
	  $(RELEASED_SOURCE)/tests/abi/baseline.txt | \
	  $(CC) -shared -fPIC -Wl,-soname,libpool.so.1 -xc - -o $@

$(RELEASED_C): $(RELEASED)/%: $(RELEASED_STUB)
	@mkdir -p $(@D)
	$(CC) $(RELEASED_FLAGS) $(RELEASED_SOURCE)/examples/$*.c $(RELEASED_LIBS) -o $@

$(RELEASED_CPP): $(RELEASED)/%: $(RELEASED_STUB)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 $(RELEASED_FLAGS) $(RELEASED_SOURCE)/examples/$*.cpp $(RELEASED_LIBS) -o $@

$(RELEASED_GUESTS): $(RELEASED)/%: $(RELEASED_STUB) $(BUILD)/guests/O0/%.o
	$(CC) $(RELEASED_FLAGS) $(GUEST_CFLAGS) $(RELEASED_SOURCE)/examples/$*.c $(filter %.o,$^) \
	  $(RELEASED_LIBS) $(GUEST_LIBS) -o $@

$(RELEASED)/llm: $(RELEASED_STUB)
	$(CC) -std=gnu11 -O3 -ffp-contract=off $(RELEASED_FLAGS) $(RELEASED_SOURCE)/examples/llm/*.c \
	  $(RELEASED_LIBS) -lm -o $@
