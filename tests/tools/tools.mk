# make test-tools   libpool under Valgrind and the sanitizers, its profiles in pprof, its
#                   metrics in Prometheus's parser, and its picture in a browser. It also counts
#                   the fast paths' instructions.
#                   It needs Python 3, clang, valgrind, go and chromium.
# make screenshot   redraws docs/picture.png
#
# To choose tests: make test-tools TOOL_TESTS="-k profile"
#
# Include this file after whatever defines PRELOAD_LIBRARY and SIMULATED_CUDA.

TOOLS := $(BUILD)/test-tools
tool_plain = $(CC)
tool_gcc-address = gcc -fsanitize=address
tool_gcc-thread = gcc -fsanitize=thread
tool_clang-address = clang -fsanitize=address
tool_clang-thread = clang -fsanitize=thread
CHECKED_PROGRAMS := $(addprefix $(TOOLS)/scenes-,plain gcc-address gcc-thread clang-address \
  clang-thread)

$(TOOLS)/scenes-%: $(addprefix tests/tools/,correct.c mistakes.c) \
    $(addprefix c_tests/support/,harness.c model_files.c pipelines.c fixtures.c process.c mock.c \
      queue.c footprint.c) \
    $(wildcard c_tests/support/*.h) include/pool.h | $(LIBRARY)
	@mkdir -p $(@D)
	$(tool_$*) -std=gnu11 -D_GNU_SOURCE -gdwarf-4 -pthread $(POOL_CFLAGS) -iquote c_tests/support \
	  $(filter %.c,$^) $(POOL_LIBS) -o $@

PLAIN_PROGRAMS := $(addprefix $(TOOLS)/,known_workload fragmented pairs named_pools growing_server)
$(PLAIN_PROGRAMS): $(TOOLS)/%: tests/tools/%.c include/pool.h | $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) -g -pthread $(POOL_CFLAGS) -iquote bench $< $(POOL_LIBS) -o $@

$(TOOLS)/packages.stamp: tests/tools/requirements.txt
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --upgrade \
	  --target $(TOOLS)/packages -r $<
	touch $@

.PHONY: test-tools screenshot

test-tools: $(CHECKED_PROGRAMS) $(PLAIN_PROGRAMS) $(LIBRARY) $(PRELOAD_LIBRARY) $(SIMULATED_CUDA) \
    $(TOOLS)/packages.stamp
	cd tests/tools && POOL_BUILD='$(abspath $(BUILD))' PYTHONPATH='$(abspath $(TOOLS))/packages' \
	  $(PYTHON) -B -m unittest $(TOOL_TESTS)

screenshot: $(TOOLS)/fragmented
	cd $(TOOLS) && ./fragmented activations device0 && chromium --headless --no-sandbox \
	  --disable-background-networking --hide-scrollbars --window-size=1120,830 \
	  --screenshot='$(abspath docs/picture.png)' picture.html
