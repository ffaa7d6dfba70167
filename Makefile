# Every target installs and builds what it needs.

PYTHON ?= python3
WEFT_TORCH_VERSION ?= $(shell sed -n 's/^DEFAULT_RELEASE = "\(.*\)"/\1/p' tools/torch_requirement.py)
JOBS ?= $(shell nproc)
# Extra arguments for pytest, or for a benchmark.
ARGS ?=

BIN := $(CURDIR)/.venv/bin
BUILD_TOOLS := .venv/has-build-tools
TORCH := .venv/has-torch-$(WEFT_TORCH_VERSION)
TRANSFORMERS := .venv/has-transformers
ENVIRONMENT := .venv/has-everything
# Most modules of most packages are never imported, so Python compiles each on its first use.
INSTALL := $(BIN)/pip install -q -c requirements-dev.txt --no-compile
PJRT_HEADER := xla-cpu-pjrt; platform_machine == "x86_64"
unexport PYTHONDONTWRITEBYTECODE
CORE_DIGEST = find src -type f ! -path '*/torch/*' ! -path 'src/bindings/*' | LC_ALL=C sort | xargs cat | sha256sum
CXX_FILES = $(shell find src include tests examples benchmarks -name '*.c' -o -name '*.cpp' -o -name '*.h')
SEES_GPU = $(RUN) -W ignore -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'
ON_PJRT := WEFT_TARGET=pjrt WEFT_PJRT_PLUGIN=xla_cpu_pjrt CPU_NUM_DEVICES=4
TORCH_LIBRARIES := libtorch*.so libc10.so libgomp.so.1
export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)/tests/common$(if $(PYTHONPATH),:$(PYTHONPATH))

# A checkout that has been given the output of `make prebuilt`, and has no .venv, installs nothing.
# It uses the PyTorch, CMake and pytest that $(PYTHON) has.
ifneq ($(if $(wildcard .venv),,$(wildcard prebuilt/libweft_core.so)),)
BUILD := build/prebuilt
RUN := $(PYTHON)
CMAKE := cmake
PREPARED := fresh-core
export PYTHONPATH := $(CURDIR)/python:$(CURDIR)/prebuilt/python:$(PYTHONPATH)
else
BUILD := build/dev
RUN := $(BIN)/python
CMAKE := $(BIN)/cmake
PREPARED := $(ENVIRONMENT)
endif

.PHONY: build library build-tools test test-cuda test-emulated test-pjrt test-pretrained soak \
        conformance fuzz sanitize demo bench bench-peers prebuilt fresh-core wheel test-wheel lint format clean

build:
	@$(MAKE) --no-print-directory -j 2 library $(PREPARED)

library: $(BUILD)/configured
	$(CMAKE) --build $(BUILD) -j $(JOBS) --target _C
	@$(CMAKE) --install $(BUILD) --prefix python > /dev/null

build-tools: $(BUILD_TOOLS)

# The tests of one file share kernels and processes, so one worker takes them all.
test: build
	$(CMAKE) --build $(BUILD) -j $(JOBS) --target weft_core_tests
	$(BUILD)/weft_core_tests --gtest_brief=1
	$(BIN)/pytest -q -n $(JOBS) --maxprocesses 8 --dist loadfile $(ARGS)

test-cuda: build
	@$(SEES_GPU) || { echo 'PyTorch sees no GPU. `make test-emulated` needs none.' >&2; exit 1; }
	WEFT_TARGET=cuda $(RUN) -m pytest -q -n $(JOBS) --maxprocesses 8 $(ARGS)

test-emulated: build
	$(CMAKE) --build $(BUILD) -j $(JOBS) --target emulator
	WEFT_TARGET=cuda WEFT_EMULATOR=$(CURDIR)/$(BUILD)/emulator \
	  PYTHONPATH=$(CURDIR)/tests/targets/cuda/emulator/site:$(PYTHONPATH) \
	  $(BIN)/pytest -q -n $(JOBS) --dist worksteal $(or $(ARGS),tests/targets/cuda tests/conformance/test_conformance.py)

test-pjrt: build
	$(ON_PJRT) $(BIN)/pytest -q -n $(JOBS) --maxprocesses 8 --dist worksteal \
	  $(or $(ARGS),tests/targets/pjrt $(addprefix tests/conformance/test_,conformance.py random_programs.py))

test-pretrained: build
	$(BIN)/pytest -q tests/pretrained $(ARGS)

soak: build
	$(BIN)/pytest -q -s tests/soak $(ARGS)

conformance: build
	$(BIN)/python tests/conformance/conformance.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python tests/conformance/operator_routes.py)

fuzz: build
	$(BIN)/python tests/common/fuzz.py $(or $(ARGS),0 10000)

# Instrumented code compiles fastest at -Og.
# The sanitizers may fail to start where addresses are as random as recent kernels make them.
sanitize: FIXED_ADDRESSES = $(shell setarch -R true 2> /dev/null && echo setarch -R)
sanitize: $(BUILD_TOOLS)
	set -e; for kind in address,undefined thread; do \
	  folder=build/$${kind%,*}; \
	  $(BIN)/cmake -S . -B $$folder -G Ninja -DWEFT_SANITIZE=$$kind -DCMAKE_BUILD_TYPE=None \
	    -DCMAKE_CXX_FLAGS='-Og -Wno-maybe-uninitialized' -DWEFT_BUILD_TESTS=ON -DWEFT_BUILD_DEVICE=OFF; \
	  $(BIN)/cmake --build $$folder -j $(JOBS); \
	  $(FIXED_ADDRESSES) $$folder/weft_core_tests --gtest_brief=1; \
	done

demo:
	@$(MAKE) --no-print-directory -j 2 library $(TRANSFORMERS)
	$(BIN)/python examples/demo.py

bench: TARGET = $(or $(WEFT_TARGET),$(shell $(SEES_GPU) && echo cuda),cpu)
bench: MORE_ON_cpu = recording gemm two_ranks
bench: MORE_ON_pjrt = recording
bench: build
	$(if $(filter pjrt,$(TARGET)),$(INSTALL) jax)
	WEFT_TARGET=$(TARGET) $(RUN) benchmarks/run.py $(ARGS)
	set -e; for name in $(if $(ARGS),,$(MORE_ON_$(TARGET))); do $(RUN) benchmarks/$$name.py; done

# The peers are not installed for it: `make bench-peers ARGS=--help` says what each needs.
bench-peers: build
	WEFT_TARGET=cpu $(RUN) benchmarks/peers.py $(ARGS)

# PyTorch's test data needs expecttest, which few machines have.
prebuilt: build
	rm -rf prebuilt
	$(BIN)/pip install -q --no-compile --target prebuilt/python expecttest
	strip -o prebuilt/libweft_core.so $(BUILD)/libweft_core.so
	$(CORE_DIGEST) > prebuilt/sources.sha256

fresh-core:
	@$(CORE_DIGEST) | cmp -s - prebuilt/sources.sha256 || \
	  { echo 'prebuilt/ was made from other sources. Run `make prebuilt` again.' >&2; exit 1; }

# auditwheel adds the libraries that a user may lack, but for PyTorch's own, and gives the tag.
wheel: build
	rm -rf dist build/wheel
	$(BIN)/pip wheel -q --no-build-isolation --no-deps -w build/wheel \
	  -C cmake.define.WEFT_INSTALL_FROM=$(CURDIR)/$(BUILD) .
	$(BIN)/auditwheel repair -w dist $(TORCH_LIBRARIES:%=--exclude '%') build/wheel/*.whl

test-wheel: wheel
	$(BIN)/pytest -q tests/packaging

lint: build
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/tidy.py $(BUILD) $(JOBS) $(ARGS)

format: $(ENVIRONMENT)
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

clean:
	rm -rf build dist prebuilt $(addprefix python/torch_weft/,*.so _build_info.py cmake include)

# The environment is installed in stages, so that compiling starts early and runs beside pip.
$(BUILD_TOOLS): requirements-dev.txt tools/install_system_packages.sh
	PYTHON=$(PYTHON) tools/install_system_packages.sh
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) cmake ninja
	echo $(CURDIR)/python > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/torch_weft.pth"
	printf '#!%s\nfrom torch_weft._cli import main\nmain()\n' $(BIN)/python > $(BIN)/weft
	chmod +x $(BIN)/weft
	touch $@

$(TORCH): $(BUILD_TOOLS)
	$(INSTALL) --compile torch==$(WEFT_TORCH_VERSION) numpy '$(PJRT_HEADER)'
	rm -f .venv/has-torch-*
	touch $@

$(TRANSFORMERS): $(TORCH)
	$(INSTALL) transformers
	touch $@

$(ENVIRONMENT): $(TORCH)
	$(INSTALL) torch==$(WEFT_TORCH_VERSION) -r requirements-dev.txt
	touch $@ $(TRANSFORMERS)

# The core does not wait for PyTorch.
build/dev/CMakeCache.txt: | $(BUILD_TOOLS)
	$(CMAKE) -S . -B $(@D) -G Ninja -DWEFT_BUILD_DEVICE=OFF
	$(CMAKE) --build $(@D) -j $(JOBS)

build/dev/configured: $(TORCH) | build/dev/CMakeCache.txt
	$(CMAKE) -S . -B $(@D) -DPython_EXECUTABLE=$(RUN) -DWEFT_BUILD_DEVICE=ON -DWEFT_BUILD_TESTS=ON
	touch $@

build/prebuilt/configured: | fresh-core
	$(CMAKE) -S . -B $(@D) -G Ninja -DWEFT_PREBUILT_CORE=$(CURDIR)/prebuilt/libweft_core.so \
	  -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	touch $@
