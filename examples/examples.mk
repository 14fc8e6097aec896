include examples/sources/sources.mk

GUEST_EXAMPLES := $(BUILD)/examples/sqlite $(BUILD)/examples/lua

.PHONY: test-examples
test-examples: $(GUEST_EXAMPLES)
	examples/tests/run.sh $(BUILD)/examples

$(GUEST_EXAMPLES): $(BUILD)/examples/%: examples/%.c $(BUILD)/guests/O0/%.o $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(POOL_CFLAGS) $(GUEST_CFLAGS) $(filter %.c %.o,$^) -o $@ $(POOL_LIBS) $(GUEST_LIBS)
