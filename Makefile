PYTHON ?= python3
VENV ?= .venv
SCHEDULES ?= 50000
# Many tests only wait for a lease or a timeout, so there are two more processes than cores.
JOBS ?= $(shell expr 2 + $$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN))
BIN := $(VENV)/bin

# Tests start many processes, and each would compile all of the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lowest test-formulas test-scripts check test-model simulate chaos bench

demo: $(VENV)/.package
	$(BIN)/spectre demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses $(JOBS) --dist worksteal

test-lowest:
	$(PYTHON) -m venv --clear $(VENV)-lowest
	PYTEST_ADDOPTS="$${PYTEST_ADDOPTS:---numprocesses auto}" $(VENV)-lowest/bin/python -m tests.lowest $(TESTS)

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

test-formulas: $(VENV)/.dev
	$(BIN)/python -m tests.formulas.differential 1000000

test-scripts: $(VENV)/.dev
	$(BIN)/python -m tests.scripts.differential 100000

test-model: $(VENV)/.dev
	$(BIN)/python -m tests.real_model

simulate: $(VENV)/.dev
	$(BIN)/python -m tests.simulation --schedules $(SCHEDULES) --mixed
	$(BIN)/python -m tests.rules.test_cheats 1000

chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Spectre needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

# uv installs this many packages five times as fast as pip, and leaves each module to be compiled if it is imported.
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python -m uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	$(BIN)/python -m compileall -q -j 0 src
	@touch $@ $(VENV)/.package
