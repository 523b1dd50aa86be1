PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest
# The editable install links file by file, so it is redone when a folder gains or loses one.
FOLDERS := $(shell find analysis blocks cli diagrams engine learning scope -type d ! -name __pycache__)
# What Qt needs on a Debian or Ubuntu machine that has no desktop.
QT_LIBRARIES := libegl1 libgl1 libxkbcommon0 libdbus-1-3 libfontconfig1 libglib2.0-0 fonts-dejavu-core

.PHONY: demo test lowest lint bench docs

demo: .venv/installed
	@mkdir -p build
	if [ -n "$$DISPLAY$$WAYLAND_DISPLAY" ] || [ "$$(uname)" = Darwin ]; \
	then $(BIN)/blockloop run quadrotor_pd --live; \
	else $(BIN)/blockloop run quadrotor_pd --plot build/quadrotor_pd.png; fi

test: lint
	$(BIN)/python -c "import PySide6.QtWidgets" || \
	{ apt-get update -qq && apt-get install -y -qq $(QT_LIBRARIES); }
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests, on the lowest versions that pyproject.toml allows.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra cluster --extra learn pyproject.toml --output-file $(LOWEST)/pins.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --requirements $(LOWEST)/pins.txt \
		. control daqp hypothesis jsonschema pytest pytest-qt stable-baselines3
	$(LOWEST)/bin/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p blockloop
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python benchmarks/run.py --peers

docs: .venv/installed
	$(BIN)/blockloop blocks --markdown > docs/blocks.md
	$(BIN)/python docs/pictures.py
	$(BIN)/python docs/chart.py
	cd docs && ../$(BIN)/python gust.py

.venv/installed: pyproject.toml $(FOLDERS)
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]" --config-settings editable_mode=strict
	touch $@
