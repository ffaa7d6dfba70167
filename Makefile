# Every target installs and builds what it needs.

PYTHON ?= python3
WEFT_TORCH_VERSION ?= $(shell sed -n 's/^DEFAULT_RELEASE = "\(.*\)"/\1/p' tools/torch_requirement.py)
JOBS ?= $(shell nproc)
# Extra arguments for pytest, or for benchmarks/run.py.
ARGS ?=

BIN := $(CURDIR)/.venv/bin
BUILD := build/dev
ENVIRONMENT := .venv/ready-for-torch-$(WEFT_TORCH_VERSION)
CXX_FILES = $(shell find src include tests examples benchmarks -name '*.c' -o -name '*.cpp' -o -name '*.h')
export PATH := $(BIN):$(PATH)

.PHONY: build test test-pretrained soak conformance fuzz sanitize demo bench wheel test-wheel lint format clean

build: $(BUILD)/build.ninja $(BIN)/weft
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	@$(BIN)/cmake --install $(BUILD) --prefix python > /dev/null

test: build
	$(BUILD)/weft_core_tests --gtest_brief=1
	$(BIN)/pytest -q $(ARGS)

test-pretrained: build
	$(BIN)/pytest -q tests/pretrained $(ARGS)

soak: build
	$(BIN)/pytest -q -s tests/soak $(ARGS)

conformance: build
	$(BIN)/python tests/device/conformance.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python tests/device/operator_routes.py)

fuzz: build
	$(BIN)/python tests/device/fuzz.py $(or $(ARGS),0 10000)

sanitize: $(ENVIRONMENT)
	set -e; for kind in address,undefined thread; do \
	  folder=build/$${kind%,*}; \
	  $(BIN)/cmake -S . -B $$folder -G Ninja -DWEFT_SANITIZE=$$kind -DWEFT_BUILD_TESTS=ON -DWEFT_BUILD_DEVICE=OFF; \
	  $(BIN)/cmake --build $$folder -j $(JOBS); \
	  $$folder/weft_core_tests --gtest_brief=1; \
	done

demo: build
	$(BIN)/python examples/demo.py

bench: build
	$(BIN)/python benchmarks/run.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python benchmarks/recording.py)
	$(if $(ARGS),,$(BIN)/python benchmarks/gemm.py)
	$(if $(ARGS),,$(BIN)/python benchmarks/two_ranks.py)

wheel: build
	rm -rf dist
	$(BIN)/pip wheel -q --no-build-isolation --no-deps -C build-dir=build/wheel -w dist .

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
	rm -rf build dist $(addprefix python/torch_weft/,*.so _build_info.py cmake include)

$(ENVIRONMENT): requirements-dev.txt tools/install_system_packages.sh
	PYTHON=$(PYTHON) tools/install_system_packages.sh
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q torch==$(WEFT_TORCH_VERSION) -r requirements-dev.txt
	echo $(CURDIR)/python > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/torch_weft.pth"
	rm -f .venv/ready-for-torch-*
	touch $@

$(BIN)/weft: $(ENVIRONMENT)
	printf '#!%s\nfrom torch_weft._cli import main\nmain()\n' $(BIN)/python > $@
	chmod +x $@

$(BUILD)/build.ninja: $(ENVIRONMENT)
	$(BIN)/cmake -S . -B $(BUILD) -G Ninja -DPython_EXECUTABLE=$(BIN)/python -DWEFT_BUILD_TESTS=ON
	touch $@
