# `make bench` measures the agent. `make bench-NAME` runs tests/benchmarks/NAME.py.
IMAGE_ENV := .tools/image-python

.PHONY: bench

bench: .tools/bin/vlagent bench-agent

bench-%: $(VENV) $(IMAGE_ENV)/.installed
	IMAGE_PYTHON=$(CURDIR)/$(IMAGE_ENV)/bin/python $(BIN)/python -m tests.benchmarks.$* $(ARGS)

# What the Dockerfile installs, on its version of Python.
IMAGE_VERSION := $(shell sed -n 's/^ARG BASE_IMAGE=python:\(.*\)-slim$$/\1/p' daemonset/Dockerfile)
IMAGE_BASE := .tools/python/$(IMAGE_VERSION)/bin/python
$(IMAGE_ENV)/.installed: requirements.txt pyproject.toml | $(VENV) $(IMAGE_BASE)
	$(BIN)/uv venv --quiet --clear --python $(IMAGE_BASE) $(IMAGE_ENV)
	$(BIN)/uv pip install --quiet --python $(IMAGE_ENV)/bin/python --compile-bytecode \
		--constraint requirements.txt --editable ".[collector,aws]"
	touch $@
