# Other Airflow versions, each in an environment of its own with this checkout installed.
AIRFLOWS ?= 2.11 3.1
airflow_env = $(foreach version,$(1),.tools/airflow/$(version)/.installed)

.PHONY: test-airflows test-every-airflow

test-airflows: $(VENV) $(call airflow_env,$(AIRFLOWS))
	AIRFLOWS="$(AIRFLOWS)" $(PYTEST) -n 3 --dist loadgroup -m "airflows and not cluster" $(ARGS)

test-every-airflow:
	$(MAKE) test-airflows AIRFLOWS="2.11 3.0 3.1 3.2 3.3 3.4"

# These do not run on this project's Python. They get the oldest that the plugin supports.
OLDEST_PYTHON := .tools/python/3.11/bin/python
OLD_AIRFLOWS := $(call airflow_env,2.11 3.0 3.1)
AIRFLOW_PYTHON = $(if $(filter $@,$(OLD_AIRFLOWS)),$(OLDEST_PYTHON),$(BIN)/python)
$(OLD_AIRFLOWS): | $(OLDEST_PYTHON)

# conda-forge's CPython, built with PGO and LTO.
.tools/python/%/bin/python:
	micromamba create --quiet --yes --override-channels --channel conda-forge \
		--prefix $(CURDIR)/.tools/python/$* python=$*

# pins.txt is what that Airflow needs without Podlight.
.tools/airflow/%/.installed: pyproject.toml $(wildcard tests/plugin/*.in) | $(VENV)
	$(BIN)/uv venv --quiet --allow-existing --python $(AIRFLOW_PYTHON) $(@D)
	echo "apache-airflow==$*.*" | $(BIN)/uv pip compile --quiet --python $(@D)/bin/python \
		--no-header --no-annotate - tests/plugin/airflow.in $(wildcard tests/plugin/airflow-$*.in) \
		--output-file $(@D)/pins.txt
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python -r $(@D)/pins.txt -e .
	touch $@

OTELCOL := tests/plugin/otelcol

test-servers test-airflows bench-plugin: .tools/bin/otelcol

.tools/bin/otelcol: $(OTELCOL)/main.go $(OTELCOL)/go.mod $(OTELCOL)/go.sum
	go build -C $(OTELCOL) -ldflags="-s -w" -o $(CURDIR)/$@ .
	touch $@
