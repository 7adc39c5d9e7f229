PYTHON ?= python3
BIN := .venv/bin
PYTEST = pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal $(ARGS)
# uv installs in seconds, where it is there. Neither it nor pip is to compile modules.
INSTALL := $(if $(shell command -v uv),uv pip install --quiet --python $(BIN)/python,$(BIN)/pip install --quiet --no-compile)

# pip would spend over a minute compiling modules, most of which are never imported. Python compiles those that are,
# and must be allowed to keep them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test mypy pytest test-floors bench check-gpu findings chromium llama

run: .venv/ready
	$(BIN)/probes $(ARGS)

# The set-up mostly waits for downloads, and mypy uses one core, so each has something else running beside it.
test:
	$(MAKE) --jobs=3 .venv/ready chromium llama
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs=2 mypy pytest

mypy: .venv/ready
	$(BIN)/mypy

pytest: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST)

# All the tests, with each library at the oldest version that pyproject.toml allows.
test-floors:
	$(PYTHON) -m venv .venv-floors
	.venv-floors/bin/pip install --quiet --constraint floors.txt --editable '.[dev]'
	OMP_NUM_THREADS=1 .venv-floors/bin/$(PYTEST)

check-gpu: .venv/ready
	$(BIN)/python -m benchmarks.gpu $(ARGS)

bench: .venv/ready
	$(INSTALL) --constraint constraints.txt --requirement benchmarks/requirements.txt
	$(BIN)/python -m benchmarks.llama_writer
	$(BIN)/python -m benchmarks $(ARGS)

findings: .venv/ready
	$(BIN)/python -m findings $(ARGS)

# The trace viewer is tested in a real browser. Without one, and without the right to install it, that test skips.
chromium:
	@if ! command -v chromium >/dev/null && command -v apt-get >/dev/null && [ "$$(id -u)" = 0 ]; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium >/dev/null; fi

# Writing on a server is tested against a real one. Without micromamba to install it, those tests skip.
llama:
	@if [ ! -x .venv/llama/bin/llama-server ] && command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/llama" --channel conda-forge 'llama.cpp=*=cpu*' \
		|| echo "llama.cpp could not be installed, so its tests will skip."; fi

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --constraint constraints.txt --editable '.[dev]'
	touch $@
