# Each target sets up what it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint benchmark accelerator results

train: .venv/core.installed
	$(BIN)/python -m jaxhar.train --config configs/parnet_par.py

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On a GPU, name JAX's build for it: make benchmark JAX='jax[cuda13]'
benchmark: .venv/dev.installed .venv-peers/installed
	$(if $(JAX),$(BIN)/python -m pip install --quiet '$(JAX)')
	$(if $(JAX),.venv-peers/bin/python -m pip install --quiet '$(JAX)')
	$(BIN)/python -m benchmarks.targets --python .venv-peers/bin/python $(ARGS)

# Compiles for an H100, which needs no GPU. On one, add the peers: make accelerator PEERS=1
accelerator: .venv-cuda/installed $(if $(PEERS),.venv-peers/installed)
	$(if $(PEERS),.venv-peers/bin/python -m pip install --quiet 'jax[cuda13]')
	.venv-cuda/bin/python -m benchmarks.accelerator $(if $(PEERS),--python .venv-peers/bin/python) $(ARGS)

# It needs the data sets: make results JAXHAR_DATA=FOLDER
results: .venv/dev.installed
	$(BIN)/python -m benchmarks.results $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/dev.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev,export,formats,pretrained,tensorboard,video,pose]'
	touch $@ .venv/core.installed

.venv-peers/installed: benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@

# The CUDA plug-in takes 4 GB and warns on a machine with no GPU, so it is kept out of .venv.
.venv-cuda/installed: pyproject.toml
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/python -m pip install --quiet --editable '.[video]' 'jax[cuda13]'
	touch $@
