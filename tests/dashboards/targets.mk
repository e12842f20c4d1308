.PHONY: dashboards check-schema

# Regenerates the JSON and the YAML from dashboards/podlight_dashboards and docs/runbooks.md.
dashboards: $(VENV)
	$(BIN)/python -m podlight_dashboards.generate
	$(BIN)/python -m tests.chart.schema

# SCHEMA is jsonschema/dashboard.jsonschema.json from the repository of Grafana's Foundation SDK.
check-schema: $(VENV)
	$(BIN)/python -m tests.dashboards.check_schema $(SCHEMA)

test-servers: .tools/logql/.installed .tools/grafana/.installed
bench-dashboards: .tools/bin/prometheus

# Grafana's own grammar of LogQL. This needs Node.js.
.tools/logql/.installed: tests/dashboards/logql/package.json
	mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --silent --ignore-scripts --no-audit --no-fund
	touch $@

# grafana-client replaces urllib3, so it has an environment of its own. The tests add the wheel.
.tools/grafana/.installed: pyproject.toml | $(VENV)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --compile-bytecode -r $< --extra grafana
	touch $@
