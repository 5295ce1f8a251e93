PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint pictures

demo: $(VENV)/.installed
	$(BIN)/cytomorph demo --overwrite

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -rfEs -n auto --dist loadfile

pictures: $(VENV)/.installed-dev
	REQUIRE_BROWSER=1 CYTOMORPH_TEST_PICTURES=docs/pictures $(BIN)/pytest -q tests/test_tutorials.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.12 lint --error-on-warnings

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
