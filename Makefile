PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-gpu lint format web

demo: $(INSTALLED)
	$(BIN)/streamprof demo

test: $(INSTALLED)
	$(BIN)/pytest

# With the active interpreter, which must have streamprof, pytest, PyTorch, Triton, CuPy and JAX.
test-gpu:
	$(PYTHON) -P -m pytest tests/gpu -rP

lint: $(INSTALLED) web/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npm --prefix web run check

format: $(INSTALLED) web/node_modules
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	npm --prefix web run format

web: web/node_modules
	npm --prefix web run build

# Python is edited in place. The collector and the demo's workload are built or copied in.
$(INSTALLED): pyproject.toml examples/frame_loop.py $(wildcard streamprof/capture/native/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

web/node_modules: web/package-lock.json
	npm --prefix web ci
	touch $@
