# make test-arrow   examples/arrow on the Arrow that the pyarrow wheel carries. It needs Python 3.11
#                   and a C++20 compiler, and downloads the wheel once.
#
# Include this file after c_tests/cpp/cpp.mk.

PYTHON ?= python3

ARROW_BUILD := $(BUILD)/test-arrow
PYARROW := $(abspath $(ARROW_BUILD))/venv/pyarrow
ARROW_CXX = $(CXX) -std=c++20 -g1 -pthread $(POOL_CFLAGS) -isystem '$(PYARROW)/include'
# The wheel has the library only under its versioned name.
ARROW_LIBS = '$(PYARROW)'/libarrow.so.* -Wl,-rpath,'$(PYARROW)' $(POOL_LIBS)
ARROW_NEEDS := examples/arrow/memory_pool.hpp $(CPP_HEADERS) $(LIBRARY) $(ARROW_BUILD)/venv.stamp

$(ARROW_BUILD)/venv.stamp: tests/arrow/requirements.txt
	$(PYTHON) -m venv --clear $(@D)/venv
	$(@D)/venv/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile -r $<
	cd $(@D)/venv && ln -s lib/python*/site-packages/pyarrow pyarrow
	touch $@

$(ARROW_BUILD)/libpool_arrow.so: examples/arrow/for_python.cpp $(ARROW_NEEDS)
	$(ARROW_CXX) -O2 -fPIC -shared $< -o $@ $(ARROW_LIBS)

$(ARROW_BUILD)/contract: tests/arrow/contract.cpp c_tests/cpp/support/fixtures.hpp \
    $(CPP_BUILD)/harness.o $(ARROW_NEEDS)
	$(ARROW_CXX) -iquote . $< $(CPP_BUILD)/harness.o -o $@ $(ARROW_LIBS)

.PHONY: test-arrow lint-arrow

test-arrow: $(ARROW_BUILD)/contract $(ARROW_BUILD)/libpool_arrow.so
	$(ARROW_BUILD)/contract
	POOL_ARROW_ADAPTER='$(abspath $(ARROW_BUILD))/libpool_arrow.so' PYTHONPATH=examples/arrow \
	  $(ARROW_BUILD)/venv/bin/python -B -m unittest discover -s tests/arrow

lint: lint-arrow

# pyarrow is not installed for linting.
lint-arrow:
	mypy --strict --ignore-missing-imports --cache-dir $(BUILD)/mypy examples/arrow tests/arrow
