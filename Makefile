# `make demo` and `make test` need only make, git and the Python in .python-version, which is the
# newest that Airflow runs on.
PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
VENV := .venv/.installed
PYTEST := $(BIN)/pytest

.PHONY: demo test lint pins

demo: $(VENV)
	$(BIN)/podlight demo $(ARGS)

test: $(VENV)
	$(PYTEST) -n 3 --dist loadgroup -m "not servers and not airflows and not browser and not cluster" $(ARGS)

lint: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what pyproject.toml asks for. ARGS=--upgrade moves every pin to its newest version.
pins:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra demo --group dev \
		--no-header --no-annotate pyproject.toml --output-file requirements.txt $(ARGS)

$(VENV): requirements.txt pyproject.toml daemonset/Chart.yaml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation -e .
	touch $@

# Each heavier tier keeps its targets beside its tests.
include $(wildcard tests/*/targets.mk tests/*/*/targets.mk)
