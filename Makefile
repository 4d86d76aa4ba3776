PYTHON ?= python3
SHARED ?= ../shared
BIN := .venv/bin

.PHONY: demo test lint bench train

demo: .venv/installed
	$(BIN)/amodal-recon demo -o out/demo

test: lint
	$(BIN)/pytest

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python benchmarks/run.py $(SHARED) $(ONLY)

train: .venv/installed
	$(BIN)/amodal-recon train compact --meshes $(SHARED)/data/furniture $(OPTIONS)

.venv/installed: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
