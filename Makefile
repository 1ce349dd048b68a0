# The way in from a fresh clone. Each target installs and builds what it needs.

PYTHON ?= python3
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 600
BASE ?= HEAD
TOPIC ?=

VENV_PYTHON := .venv/bin/python
# Expanded only in recipes, once the environment exists.
BENCH_SETUP = bench/setup.sh $(shell $(VENV_PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
# Clones in other folders share these cache entries, except those that use a precompiled header.
# CMAKE_FLAGS=-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON lets them share all.
CCACHE := env;CCACHE_BASEDIR=$(CURDIR);CCACHE_NOHASHDIR=1;CCACHE_SLOPPINESS=pch_defines,time_macros;ccache
CONFIGURE = cmake -S . -G Ninja -DMINITVM_TESTS=ON \
  "-DCMAKE_C_COMPILER_LAUNCHER=$(CCACHE)" "-DCMAKE_CXX_COMPILER_LAUNCHER=$(CCACHE)" \
  $(CMAKE_FLAGS)
# Tests must neither use nor fill the user's cache of compiled models.
WITH_EMPTY_CACHE := scripts/with-empty-cache.sh

export PYTHONPATH := $(CURDIR)/build/python

.PHONY: build demo test test-all wheel gpu-kit sanitize fuzz onnx-suite bench regression lint format packages clean
.NOTPARALLEL:

build: build/configured
	ninja -C build

demo: build/configured
	ninja -C build _core minitvm_cli
	$(VENV_PYTHON) examples/digits/demo.py

test: build
	@scripts/install-packages.sh test
	$(VENV_PYTHON) -m pytest -q -n logical $(addprefix tests/,$(TOPIC))

test-all: export MINITVM_TEST_ALL := 1
test-all: test
	@scripts/install-packages.sh bench
	python="$$($(BENCH_SETUP))" && $(WITH_EMPTY_CACHE) "$$python" -m pytest -q tests/models

# build-wheel lies as deep as build, so ccache serves both. auditwheel copies in the shared libraries
# that not every Linux has.
wheel: WHEEL_FOLDER := dist
wheel: .venv/installed
	$(VENV_PYTHON) -m pip install -q --disable-pip-version-check auditwheel patchelf
	rm -rf build-wheel
	CMAKE_C_COMPILER_LAUNCHER="$(CCACHE)" CMAKE_CXX_COMPILER_LAUNCHER="$(CCACHE)" \
	  $(VENV_PYTHON) -m pip --python "$$(command -v $(PYTHON))" wheel --disable-pip-version-check \
	  --no-deps --config-settings build-dir=build-wheel $(WHEEL_FLAGS) -w build-wheel/plain .
	PATH="$(CURDIR)/.venv/bin:$$PATH" auditwheel repair -w $(WHEEL_FOLDER) build-wheel/plain/*.whl

# nanobind's split mode lets any Python from 3.11 on build the module for GPU_KIT_PYTHON.
gpu-kit: GPU_KIT_PYTHON := 3.12
gpu-kit:
	$(MAKE) wheel WHEEL_FOLDER=build-wheel/kit WHEEL_FLAGS="--config-settings wheel.py-api=cp311 \
	  --config-settings cmake.define.MINITVM_NANOBIND_BACKEND=nanobind_backend \
	  --config-settings build.requires=nanobind-backend"
	scripts/pack-gpu-kit.sh build-wheel/kit/*.whl $(GPU_KIT_PYTHON)

# The OpenCL driver is not instrumented, so the tests that run on it are left to `make test`.
sanitize: export TSAN_OPTIONS := allocator_may_return_null=1
sanitize: export ASAN_OPTIONS := allocator_may_return_null=1
sanitize: packages
	@scripts/install-packages.sh sanitize
	$(CONFIGURE) -B build/address -DMINITVM_SANITIZE=address,undefined,fuzzer-no-link
	$(CONFIGURE) -B build/thread -DMINITVM_SANITIZE=thread
	set -e; for kind in address thread; do \
	  ninja -C build/$$kind minitvm_tests; \
	  $(WITH_EMPTY_CACHE) build/$$kind/tests/minitvm_tests --gtest_brief=1 --gtest_filter='-GpuSteps.*:*.GpuCode*'; \
	done

# Recording where each allocation was made slows the fuzzers. Replay a fault to see it.
fuzz: export ASAN_OPTIONS := allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=32
fuzz: build
	@scripts/install-packages.sh sanitize
	$(CONFIGURE) -B build/address -DMINITVM_SANITIZE=address,undefined,fuzzer-no-link
	ninja -C build/address minitvm_fuzz
	PYTHONPATH=$(PYTHONPATH):tests/support $(VENV_PYTHON) tests/fuzz/seeds.py build/corpus
	set -e; for parser in onnx numpy text schedule; do \
	  MINITVM_FUZZ=$$parser build/address/tests/minitvm_fuzz build/corpus/$$parser \
	    -max_total_time=$(FUZZ_SECONDS) -timeout=20 -artifact_prefix=build/$$parser- \
	    -mutate_depth=2 -entropic_scale_per_exec_time=1 -print_funcs=0; \
	done

onnx-suite: build
	PYTHONPATH=$(PYTHONPATH):tests/support $(WITH_EMPTY_CACHE) $(VENV_PYTHON) tests/onnx_suite/shortfalls.py

bench: build
	@scripts/install-packages.sh bench
	python="$$($(BENCH_SETUP))" && "$$python" bench/race.py && "$$python" bench/gradients.py
	"$$($(BENCH_SETUP))" bench/scientific.py
	"$$($(BENCH_SETUP))" bench/gradbench.py
	"$$($(BENCH_SETUP))" bench/linalg.py
	"$$($(BENCH_SETUP))" bench/fourier.py
	"$$($(BENCH_SETUP))" bench/operators.py
	"$$($(BENCH_SETUP))" bench/precision.py
	"$$($(BENCH_SETUP))" bench/quantization.py
	"$$($(BENCH_SETUP))" bench/language_models.py
	"$$($(BENCH_SETUP))" bench/shipping.py
	"$$($(BENCH_SETUP))" bench/scale.py
	"$$($(BENCH_SETUP))" bench/tuning.py
	"$$($(BENCH_SETUP))" bench/ranks.py
	"$$($(BENCH_SETUP))" bench/training.py
	"$$($(BENCH_SETUP))" bench/torch_compile.py

regression: build
	@scripts/install-packages.sh bench
	"$$($(BENCH_SETUP))" bench/regression.py $(BASE)

# The C example includes a header that the command writes, so lint needs the build.
lint: build
	@scripts/install-packages.sh lint
	$(VENV_PYTHON) scripts/check_layers.py
	$(VENV_PYTHON) scripts/sources.py | xargs clang-format-19 --dry-run --Werror
	$(VENV_PYTHON) -m ruff check
	$(VENV_PYTHON) -m ruff format --check
	$(VENV_PYTHON) -m mypy
	$(WITH_EMPTY_CACHE) $(VENV_PYTHON) scripts/tidy.py

format: .venv/installed
	@scripts/install-packages.sh lint
	$(VENV_PYTHON) scripts/sources.py | xargs clang-format-19 -i
	$(VENV_PYTHON) -m ruff check --select I --fix
	$(VENV_PYTHON) -m ruff format

# The system's packages for building, which `pip install .` and plain CMake need too.
packages:
	@scripts/install-packages.sh build

clean:
	rm -rf build build-wheel

.venv/installed: requirements-dev.txt | packages
	@echo "Installing requirements-dev.txt in .venv"
	$(PYTHON) -m venv .venv
	$(VENV_PYTHON) -m pip install -q --disable-pip-version-check -r requirements-dev.txt
	@touch $@

build/configured: Makefile .venv/installed
	$(CONFIGURE) -B build -DMINITVM_PYTHON=ON "-DPython_EXECUTABLE=$(CURDIR)/$(VENV_PYTHON)"
	@touch $@
