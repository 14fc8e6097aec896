# make soak   many threads, shifting sizes, forks and injected faults for SOAK_SECONDS, every byte checked

SOAK_SECONDS ?= 600

.PHONY: soak
soak: $(BUILD)/soak
	@POOL_TEST_WATCHDOG=$$(($(SOAK_SECONDS) + 300)) SOAK_SECONDS=$(SOAK_SECONDS) $<

$(BUILD)/soak: c_tests/soak/soak.c c_tests/support/harness.c c_tests/support/heap.c bench/support/system.c \
    c_tests/support/harness.h include/pool.h $(LIBRARY)
	$(CC) -std=gnu11 -D_GNU_SOURCE -g -O2 -pthread $(POOL_CFLAGS) -iquote bench \
	  -iquote c_tests/support $(filter %.c,$^) $(POOL_LIBS) -lm -o $@
