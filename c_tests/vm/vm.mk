VM := $(BUILD)/vm
VM_EXAMPLES = $(EXAMPLES) $(DEVICE_EXAMPLES)
C_TEST_SOURCES := $(sort $(wildcard c_tests/*.c c_tests/support/*.c))
# These suites ask nothing special of a kernel, and take minutes under emulation.
HOST_ONLY_SUITES := debug_quarantine model_% %_no_memory panics pipeline_bad_files pipeline_formats \
  pipeline_layers pipeline_lists racks reentrancy stream_callbacks stream_property stream_racks \
  trix weights_budget weights_eviction weights_prefetch weights_threads
VM_SOURCES := $(filter-out $(HOST_ONLY_SUITES:%=c_tests/%.c),$(C_TEST_SOURCES))

# C_TESTS="numa example." selects the tests and examples whose names contain one of the words.
# VM_TESTS does the same for this target alone.
VM_TESTS ?= $(C_TESTS)
.PHONY: test-vm
test-vm: $(VM)/kernel/vmlinuz $(VM)/c_tests $(CHECKED_LIBRARY) $(LIBRARY) $(PRELOAD_LIBRARY) \
    $(VM_EXAMPLES)
	C_TESTS='$(VM_TESTS)' c_tests/vm/pack.sh $(VM) $(CHECKED_LIBRARY) $(LIBRARY) \
	  $(PRELOAD_LIBRARY) $(VM_EXAMPLES)
	c_tests/vm/boot.sh $(VM)

# The newer kernel has no memory controller for cgroup v1, so those tests run again on Debian 12's own.
.PHONY: test-vm-cgroup-v1
test-vm-cgroup-v1: $(VM)/v1/kernel/vmlinuz $(VM)/c_tests $(CHECKED_LIBRARY) $(LIBRARY) \
    $(PRELOAD_LIBRARY)
	cp $(VM)/c_tests $(VM)/v1
	C_TESTS=cgroups. c_tests/vm/pack.sh $(VM)/v1 $(CHECKED_LIBRARY) $(LIBRARY) $(PRELOAD_LIBRARY)
	VM_CGROUPS=cgroup c_tests/vm/boot.sh $(VM)/v1

$(VM)/v1/kernel/vmlinuz: c_tests/vm/fetch_kernel.sh
	$< $(@D) linux-image-cloud-amd64

$(VM)/kernel/vmlinuz: c_tests/vm/fetch_kernel.sh
	$< $(@D)

$(VM)/c_tests: $(VM_SOURCES) $(wildcard c_tests/support/*.h) include/pool.h | $(CHECKED_LIBRARY)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -g -O1 -pthread $(POOL_CFLAGS) $(VM_SOURCES) \
		-L$(dir $(CHECKED_LIBRARY)) -lpool -ldl -o $@
