# `make bench` measures the agent. `make bench-NAME` runs tests/benchmarks/NAME.py.
IMAGE_ENV := .tools/image-python

.PHONY: bench

bench: .tools/bin/vlagent bench-agent

bench-%: $(VENV) $(IMAGE_ENV)/.installed
	IMAGE_PYTHON=$(CURDIR)/$(IMAGE_ENV)/bin/python $(BIN)/python -m tests.benchmarks.$* $(ARGS)

# What the Dockerfile installs. Like the image's Python, conda-forge's is built with PGO and LTO.
$(IMAGE_ENV)/.installed: requirements.txt pyproject.toml | $(VENV)
	test -x $(IMAGE_ENV)/base/bin/python || micromamba create --quiet --yes --override-channels \
		--channel conda-forge --prefix $(CURDIR)/$(IMAGE_ENV)/base python=3.14
	$(IMAGE_ENV)/base/bin/python -m venv --without-pip $(IMAGE_ENV)
	$(BIN)/uv pip install --quiet --python $(IMAGE_ENV)/bin/python --compile-bytecode \
		--constraint requirements.txt --editable ".[collector,aws]"
	touch $@
