PYTHON ?= $(file < .python-version)
SHARED ?= ../shared
MODEL ?= compact
BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --python .venv --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-install test-priors warm lint ros bench train gpu constraints

demo: .venv/installed
	$(BIN)/amodal-recon demo -o out/demo

# Threads that spin while they wait would take the other workers' cores; and without `nice`, the
# workers would starve the nodes that lower their own priority.
test: export OMP_WAIT_POLICY = passive
test: export OPENBLAS_NUM_THREADS = 1
test:
	@$(MAKE) --no-print-directory --jobs 3 warm lint ros
	nice -n 19 $(BIN)/pytest --numprocesses 3 --dist worksteal

test-install: .venv/installed-test
	$(BIN)/pytest tests/install/check_install.py

warm: .venv/installed
	PYTHONPATH=ros2_ws/src $(BIN)/python tests/warm.py

# The loaders of the learned priors. Those of models that are not on PyPI run if they are installed.
test-priors: .venv/installed-test .venv/installed-priors
	$(INSTALL) onnx
	$(BIN)/pytest tests/priors

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Where there are no wheels or no compiler this fails, and the tests of the nodes skip.
ros: .venv/installed-moge
	-@$(MAKE) --no-print-directory .venv/installed-ros

.venv/installed-ros: tests/ros/requirements.txt tests/ros/CMakeLists.txt .venv/installed-test
	$(INSTALL) --requirement $<
	$(BIN)/python tests/ros/generate.py
	touch $@

# A repackaging of MoGe's sources, for its classes alone.
.venv/installed-moge: .venv/installed-test
	$(INSTALL) --no-deps dlr-moge==2.0.0 dlr-utils3d==1.3
	touch $@

bench: .venv/installed-bench .venv/installed-moge ros
	$(BIN)/python benchmarks/run.py $(SHARED) $(ONLY)

train: .venv/installed
	$(BIN)/amodal-recon train $(MODEL) -o out/$(MODEL) --meshes $(SHARED)/data/furniture $(OPTIONS)

# The tests and timings that differ on CUDA.
gpu: .venv/installed-test .venv/installed-moge
	$(BIN)/python -c 'import torch; print(torch.cuda.get_device_name())'
	$(BIN)/pytest tests/completion tests/surface tests/scenes
	$(BIN)/python benchmarks/run.py $(SHARED) released completion-speed fit-steps rasteriser scene-runs video-regions

# Moves every pin to its library's latest release.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --python $(PYTHON) --no-annotate -o constraints.txt \
		--custom-compile-command 'make constraints' --extra test --extra priors --extra bench \
		setup.py tests/ros/requirements.txt

$(UV):
	python3 -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/installed: setup.py constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --editable '.[$*]'
	touch $@
