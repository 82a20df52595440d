PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench bench-quick

demo: .venv/core
	$(BIN)/python cases/sludge.py

test: .venv/all
	$(BIN)/python -m pytest -n auto --dist loadfile

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright jaxuop

docs: .venv/all
	$(BIN)/mkdocs build --strict

bench: .venv/all
	$(BIN)/python benchmarks/side_by_side.py

bench-quick: .venv/all
	$(BIN)/python benchmarks/side_by_side.py --quick

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/all: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[learn,dev]'
	touch $@
