PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install quickstart test lint lock

install: $(INSTALLED)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "hf_mpc needs Python 3.15; run: make PYTHON=python3.15")'
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q uv

$(INSTALLED): pyproject.toml uv.lock | $(BIN)/uv
	$(BIN)/uv sync -q --frozen --extra dev --inexact --compile-bytecode --python $(BIN)/python
	touch $@

lock: | $(BIN)/uv
	$(BIN)/uv lock --upgrade

quickstart: install
	$(BIN)/hf-mpc quickstart $(ARGS)

# One thread for each worker: tiny models gain nothing from more.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
