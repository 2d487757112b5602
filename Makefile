# Every target first sets up a virtual environment in $(VENV), if it is missing or pyproject.toml has changed.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
LOWEST ?= .venv-lowest
BIN := $(VENV)/bin
FAST := tests/geometry tests/data/test_{mask_formats,pose_formats,readers,text_files}.py \
	tests/sampling/test_{masks,moments,sampler}.py tests/segmentation/test_{loss,metrics}.py \
	tests/relocalisation/test_{calibration,fit,intrinsics,metrics,tracker}.py
SHELL := bash
# The tests' networks are too small to gain from threads, so they run in two processes of one thread each.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
# pip would take minutes to compile every module. Python keeps those that it imports, if it is let.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-lowest lint docs constraints benchmark gpu-check

demo: $(VENV)/installed
	$(BIN)/vision-uq demo out=runs/demo overwrite=true

test: $(VENV)/installed-dev
	$(PYTEST)

test-fast: $(VENV)/installed-dev
	$(PYTEST) $(FAST)

# All tests, with each dependency at the lowest version that pyproject.toml allows.
test-lowest: $(LOWEST)/installed
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build --strict

# torch brings the CUDA libraries that suit the machine, so those stay free.
constraints: $(VENV)/installed-dev
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip | grep -Ev '^(nvidia|cuda|triton)' | sed 's/+.*//' > constraints.txt

# The peers bring their own pins, so they stay out of $(VENV).
benchmark: $(PEERS)/installed
	$(PEERS)/bin/python -m benchmarks.speed $(ARGS)

# The CUDA tests; then frames a second and peak memory; then the gain over the peers.
gpu-check: $(VENV)/installed-dev
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'torch sees no CUDA GPU.')"
	$(BIN)/pytest tests/test_cuda.py
	$(BIN)/python -m benchmarks.kernel --device cuda
	$(BIN)/python -m benchmarks.throughput --device cuda
	$(MAKE) benchmark ARGS="--device cuda"

$(PEERS)/installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --requirement $<
	touch $@

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install uv
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --resolution lowest-direct --editable '.[dev]'
	touch $@

$(VENV)/installed-dev: EXTRAS := [dev]
$(VENV)/installed $(VENV)/installed-dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile --editable '.$(EXTRAS)'
	touch $(VENV)/installed $@
