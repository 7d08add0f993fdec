PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: example test lint golden

example: $(VENV)/installed
	$(BIN)/toco-py convert examples/digits -o digits.tflite

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto

golden: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --update-golden

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[litert]"
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install -q -e ".[dev]"
	$(BIN)/pip install -q --no-deps tensorflow-model-optimization # it pins NumPy 1, and runs with 2
	touch $@
