PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadgroup
DEMO ?= runs/demo-$(shell date +%Y%m%d-%H%M%S)
DEMO := $(DEMO)

# Modules are compiled when they are first imported, since most of those installed never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all docs wheel-check lint lock

demo: $(INSTALLED)
	$(BIN)/ecmem train Pendulum-v1 --agent em-td3 --steps 15000 --set eval_every=1000 --out "$(DEMO)"
	$(BIN)/ecmem plot "$(DEMO)" --out "$(DEMO)/learning_curve.png"
	$(BIN)/ecmem embed "$(DEMO)" --out "$(DEMO)/tsne.png"
	$(BIN)/ecmem embed "$(DEMO)" --out "$(DEMO)/explorer.html"

test: $(INSTALLED)
	$(PYTEST) -m "not slow and not thorough"

test-slow: $(INSTALLED)
	$(PYTEST) -m "slow and not thorough"

# Each set has its own processes, since TensorFlow never frees what it has compiled.
test-all: test test-slow
	$(PYTEST) -m thorough

docs: $(INSTALLED)
	$(BIN)/python docs/gather.py build/manual
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs build/manual build/site

wheel-check: $(BIN)/uv
	tests/wheel_check.sh

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python tests/style.py ecmem
	$(BIN)/mypy

# Run it after changing the dependencies in pyproject.toml.
lock:
	$(BIN)/uv pip compile pyproject.toml --extra all --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ecmem needs Python 3.11 or newer: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock uv

$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/uv
	@echo "Installing the locked packages into .venv; this takes a minute or two."
	$(BIN)/uv pip install --quiet --python .venv --no-deps -r requirements.lock -e .
	touch $@
