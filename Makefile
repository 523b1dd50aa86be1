PYTHON ?= python3
BIN := .venv/bin
# The editable install links file by file, so it is redone when a folder gains or loses one.
FOLDERS := $(shell find analysis blocks cli diagrams engine -type d ! -name __pycache__)

.PHONY: demo test lint bench docs

demo: .venv/installed
	$(BIN)/blockloop run quadrotor_pd

test: lint
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p blockloop
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python benchmarks/run.py

docs: .venv/installed
	$(BIN)/blockloop blocks --markdown > docs/blocks.md

.venv/installed: pyproject.toml $(FOLDERS)
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]" --config-settings editable_mode=strict
	touch $@
