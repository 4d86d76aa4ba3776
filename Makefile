PYTHON ?= python3
SHARED ?= ../shared
BIN := .venv/bin

.PHONY: demo test lint ros bench train

demo: .venv/installed
	$(BIN)/amodal-recon demo -o out/demo

test: lint ros
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Where there are no wheels or no compiler this fails, and the tests of the nodes skip.
ros: .venv/installed-test
	-@$(MAKE) --no-print-directory .venv/installed-ros

.venv/installed-ros: tests/ros/requirements.txt tests/ros/CMakeLists.txt .venv/installed-test
	$(BIN)/pip install --quiet --constraint constraints.txt --requirement $<
	$(BIN)/python tests/ros/generate.py
	touch $@

bench: .venv/installed-bench ros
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
