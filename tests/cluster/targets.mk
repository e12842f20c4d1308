CLUSTER := $(BIN)/python -m tests.cluster.harness
HELM := .tools/cluster/helm.installed
CLUSTER_TOOLS := $(VENV) $(HELM) .tools/cluster/node.installed

.PHONY: test-spark test-cluster test-chart bench-pods cluster-up cluster-shell cluster-down

test-cluster: $(CLUSTER_TOOLS) .tools/cluster/kernel.installed .tools/bin/victoria-logs .tools/bin/prometheus
	$(CLUSTER) run $(PYTEST) -m cluster $(ARGS)

# A real spark-submit on the test cluster. It needs Java 17 or later, and downloads pyspark.
test-spark: $(CLUSTER_TOOLS) .tools/bin/victoria-logs
	WITH_SPARK=1 $(CLUSTER) run $(PYTEST) -m cluster tests/cluster/spark/check_spark.py $(ARGS)

# Only renders the chart, so it needs neither root nor a cluster.
test-chart: $(VENV) $(HELM)
	$(PYTEST) tests/chart $(ARGS)

# As many real task pods at once as fit. ARGS caps their number.
PODS_AIRFLOW ?= 3.4
bench-pods: $(CLUSTER_TOOLS) .tools/databases/.unpacked .tools/airflow/$(PODS_AIRFLOW)/.installed
	AIRFLOW_PINS=.tools/airflow/$(PODS_AIRFLOW)/pins.txt \
		$(CLUSTER) run $(BIN)/python -m tests.benchmarks.pods $(ARGS)

cluster-up: $(CLUSTER_TOOLS)
	$(CLUSTER) up
	@echo 'The cluster is up: `make cluster-shell` enters it, `make cluster-down` removes it.'

# A shell on the node, with kubectl and helm. ARGS runs one command instead.
cluster-shell:
	@$(CLUSTER) enter $(or $(ARGS),bash --norc)

cluster-down: $(VENV)
	$(CLUSTER) down

.tools/cluster/%.installed: tests/cluster/install-tools.sh
	$< $* .tools/cluster
	sha256sum $< > $@
