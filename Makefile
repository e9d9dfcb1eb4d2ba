PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo manual test test-install test-lowest test-platforms

demo: $(VENV)/.product
	$(BIN)/torquefit demo --out out/demo

# The manual as a searchable site, in site/.
manual: $(VENV)/.tools
	$(BIN)/mkdocs build --strict

test: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist loadfile

# Installs outside the checkout, and runs the demo there, for each Python in PYTHONS.
PYTHONS ?= python3.11 python3.13
test-install:
	tests/install.sh $(PYTHONS)

# Checks the Python side for the systems on which it has not run: its types and its dependencies.
test-platforms: $(VENV)/.tools
	for system in win32 darwin; do $(BIN)/mypy --platform $$system --cache-dir .mypy_cache/$$system || exit; done
	for system in x86_64-pc-windows-msvc aarch64-apple-darwin; do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile pyproject.toml --quiet --python-platform $$system \
			--python-version 3.11 --only-binary :all: --extra compiler --extra mjcf --extra live >/dev/null || exit; \
	done

# Runs the tests on the lowest version that pyproject.toml allows of each dependency.
test-lowest:
	PYTHON=$(PYTHON) tests/lowest.sh -n auto --dist loadfile

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"torquefit needs Python 3.11 or newer: make PYTHON=/path/to/python")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.tools: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@ $(VENV)/.product
