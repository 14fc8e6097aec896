# make test-drivers   the GPU providers on simulated drivers. It needs the headers of Level Zero
#                     (Debian's libze-dev), and pip to download CUDA's.
# make test-torch-allocator
#                     pool_torch's allocator under PyTorch, on the simulated driver, with kernels that
#                     do nothing. It downloads PyTorch, about 3 GB.
# make gpu-kit        builds all that test-gpu runs, into one folder
# make test-gpu       the CUDA tests, the PyTorch tests and the benchmarks on an NVIDIA GPU. Where
#                     there is no cargo, it runs a kit that was built elsewhere.
# make bench-gpu      the time of a pair on the simulated driver
# make bench-torch    test-gpu's benchmarks on the simulated driver
#
# C_TESTS selects tests by name. Include this file after pytorch.mk and torch.mk.

PYTHON ?= python3

GPU := $(BUILD)/gpu
GPU_KIT := $(BUILD)/gpu-kit
CUDA_INCLUDE := $(GPU)/wheel/nvidia/cuda_runtime/include
GPU_CFLAGS = -std=gnu11 -D_GNU_SOURCE -g -pthread $(POOL_CFLAGS) -isystem $(CUDA_INCLUDE)
GPU_HEADERS := $(wildcard c_tests/support/*.h c_tests/gpu/*.h c_tests/gpu/*/*.h) include/pool.h \
  $(CUDA_INCLUDE)/cuda.h

SIMULATION := $(addprefix c_tests/,gpu/simulation/calls.c gpu/simulation/memory.c support/queue.c)
SIMULATED_CUDA := $(GPU)/simulation/libcuda.so.1
# Without the calls that came later.
SIMULATED_OLD_CUDA := $(GPU)/simulation-12.0/libcuda.so.1
SIMULATED_LEVEL_ZERO := $(GPU)/simulation/libze_loader.so.1
# In place of the CUDA runtime, under PyTorch.
SIMULATED_RUNTIME := $(GPU)/simulation/libruntime.so
PYTHON_LIBRARIES := $(TORCH_LIBRARY) $(BUILD)/lib/libpool_python.so
# What every driver must pass, and the support that is the same for all.
GPU_SUITE := $(addprefix c_tests/,conformance.c stream_order.c stream_property.c stream_pipelines.c \
    stream_racks.c stream_weights.c) \
  $(wildcard c_tests/gpu/*.c) \
  $(addprefix c_tests/support/,harness.c fixtures.c footprint.c heap.c loaders.c mock.c \
    model_files.c pipelines.c process.c queue.c streams.c weights.c)

$(CUDA_INCLUDE)/cuda.h: c_tests/gpu/requirements.txt
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-deps --upgrade \
	  --target $(GPU)/wheel -r $<
	touch $@

$(SIMULATED_CUDA) $(SIMULATED_OLD_CUDA): $(wildcard c_tests/gpu/simulation/cuda_*.c)
$(SIMULATED_OLD_CUDA): GPU_CFLAGS += -DBEFORE_12_5
$(SIMULATED_LEVEL_ZERO): c_tests/gpu/simulation/level_zero.c
$(SIMULATED_CUDA) $(SIMULATED_OLD_CUDA) $(SIMULATED_LEVEL_ZERO): $(SIMULATION) $(GPU_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(GPU_CFLAGS) -O2 -fPIC -shared $(filter %.c,$^) -Wl,-soname,$(@F),-Bsymbolic-functions -o $@

$(GPU)/catch.o: c_tests/gpu/cuda/catch.cpp
	@mkdir -p $(@D)
	$(CXX) $(POOL_CFLAGS) -fPIC -c $< -o $@

# These have no run path, so that the library and the driver can be chosen when they are run.
$(GPU)/cuda_tests: $(wildcard c_tests/gpu/cuda/*.c) $(GPU)/catch.o $(SIMULATED_CUDA)
$(GPU)/cuda_tests: GPU_LIBS = -lstdc++
$(GPU)/level_zero_tests: $(wildcard c_tests/gpu/level_zero/*.c) $(SIMULATED_LEVEL_ZERO)
$(GPU)/level_zero_tests: GPU_LIBS = \
  -DREAL_LOADER='"$(abspath $(shell $(CC) -print-file-name=libze_loader.so.1))"'
$(GPU)/cuda_tests $(GPU)/level_zero_tests: $(GPU)/%_tests: $(GPU_SUITE) $(GPU_HEADERS) | $(LIBRARY)
	$(CC) $(GPU_CFLAGS) -fPIC -fexceptions -include c_tests/gpu/$*/kinds.h \
	  $(filter %.c %.o,$^) $(filter %.so.1,$^) -L$(BUILD)/lib -lpool -ldl $(GPU_LIBS) -o $@

$(GPU)/pair: bench/gpu/pair.c bench/support/system.c $(GPU_HEADERS) $(SIMULATED_CUDA) | $(LIBRARY)
	$(CC) $(GPU_CFLAGS) -O2 -fPIC -iquote bench $(filter %.c %.so.1,$^) -L$(BUILD)/lib -lpool \
	  -ldl -lm -Wl,-z,dynamic-undefined-weak -o $@

DRIVER_RUNS := $(addprefix test-drivers-,cuda cuda-12.0 level-zero)
.PHONY: test-drivers $(DRIVER_RUNS) test-drivers-examples gpu-kit test-gpu bench-gpu bench-torch \
  test-torch-allocator

test-drivers: $(DRIVER_RUNS) test-drivers-examples $(GPU)/pair

# The program, the library's build and the driver's folder.
run_simulated = LD_LIBRARY_PATH=$(abspath $(BUILD)/$(2)):$(abspath $(BUILD)/lib):$(abspath $(GPU)/$(3)) \
  $(GPU)/$(1) $(C_TESTS) >$(GPU)/$@.log 2>&1 || { grep -v '^ok' $(GPU)/$@.log; exit 1; }; \
  echo "$@: $$(tail -n 1 $(GPU)/$@.log)"

test-drivers-cuda: $(GPU)/cuda_tests $(CHECKED_LIBRARY) $(TORCH_LIBRARY)
	@$(call run_simulated,cuda_tests,checked,simulation)

test-drivers-cuda-12.0: $(GPU)/cuda_tests $(SIMULATED_OLD_CUDA) $(TORCH_LIBRARY)
	@$(call run_simulated,cuda_tests,lib,simulation-12.0)

test-drivers-level-zero: $(GPU)/level_zero_tests $(CHECKED_LIBRARY)
	@$(call run_simulated,level_zero_tests,checked,simulation)

$(BUILD)/providers/level_zero: POOL_LIBS += -lze_loader
test-drivers-examples: $(BUILD)/providers/cuda $(BUILD)/providers/level_zero $(SIMULATED_CUDA) \
    $(SIMULATED_LEVEL_ZERO)
	set -e; for example in $(filter $(BUILD)/providers/%,$^); do \
	  LD_LIBRARY_PATH=$(GPU)/simulation $$example >/dev/null; done

bench-gpu: $(GPU)/pair $(LIBRARY)
	@LD_LIBRARY_PATH=$(BUILD)/lib:$(GPU)/simulation $<

# The runtime's headers are PyTorch's, and the driver's are the simulation's.
$(SIMULATED_RUNTIME): $(wildcard c_tests/gpu/runtime/*.c) $(SIMULATED_CUDA) $(TORCH_INSTALLED)
	wheels=$$($(TORCH_PYTHON) -c 'import nvidia; print(nvidia.__path__[0])') && \
	  $(CC) -isystem "$$wheels/cu13/include" -isystem "$$wheels/cudnn/include" $(GPU_CFLAGS) \
	  -include $(CUDA_INCLUDE)/cuda.h -O2 -fPIC -shared $(filter %.c %.so.1,$^) -ldl -o $@

# The library's build, and the parts to run. The last two settings keep PyTorch to the calls that
# the simulation has.
simulated_pytorch = LD_LIBRARY_PATH=$(abspath $(BUILD)/$(1)):$(abspath $(BUILD)/lib):$(abspath $(GPU)/simulation) \
  PRELOAD=$(abspath $(SIMULATED_RUNTIME)) PYTHON=$(TORCH_PYTHON) POOL_TORCH_CACHE=$(abspath $(GPU)/allocator) \
  TORCH_CUDNN_V8_API_DISABLED=1 TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=0 \
  c_tests/gpu/with_pytorch.sh $(BUILD)/$(1) $(2)

test-torch-allocator: $(SIMULATED_RUNTIME) $(CHECKED_LIBRARY) $(PYTHON_LIBRARIES)
	@$(call simulated_pytorch,checked,installing allocator without_virtual_memory)

bench-torch: $(SIMULATED_RUNTIME) gpu-kit
	@$(call simulated_pytorch,gpu-kit,pair training loading)

gpu-kit: $(GPU)/cuda_tests $(GPU)/pair $(PYTHON_LIBRARIES) $(LIBRARY)
	install -D -t $(GPU_KIT) $(filter-out $(LIBRARY),$^) $(BUILD)/lib/$(SONAME)

test-gpu: $(if $(shell command -v $(CARGO)),gpu-kit)
	PYTHON='$(PYTHON)' c_tests/gpu/on_hardware.sh $(GPU_KIT) $(C_TESTS)
