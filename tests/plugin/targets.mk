# Other Airflow versions, each in an environment of its own with this checkout installed.
AIRFLOWS ?= 2.11 3.1
airflow_env = $(foreach version,$(1),.tools/airflow/$(version)/.installed)

.PHONY: test-airflows test-every-airflow

test-airflows: $(VENV) $(call airflow_env,$(AIRFLOWS))
	AIRFLOWS="$(AIRFLOWS)" $(PYTEST) -n 2 --dist loadgroup -m "airflows and not cluster" $(ARGS)

test-every-airflow:
	$(MAKE) test-airflows AIRFLOWS="2.11 3.0 3.1 3.2 3.3 3.4"

# pins.txt is what that Airflow needs without Podlight.
.tools/airflow/%/.installed: pyproject.toml $(wildcard tests/plugin/*.in) | $(VENV)
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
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
