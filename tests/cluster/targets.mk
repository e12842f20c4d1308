CLUSTER := $(BIN)/python -m tests.cluster.harness
HELM := .tools/cluster/helm.installed
BASE := .tools/cluster/base.installed
CLUSTER_TOOLS := $(VENV) $(HELM) $(BASE) buildah .tools/cluster/node.installed

.PHONY: buildah dist test-spark test-upgrade test-cluster test-chart bench-pods cluster-up cluster-shell cluster-down

# The wheel, the packaged chart and the image, in dist/. The image is built on a base that is made
# locally, unless BASE_IMAGE names one in a registry.
dist: $(VENV) $(HELM) $(if $(BASE_IMAGE),,$(BASE)) buildah
	rm -rf dist
	$(BIN)/uv build --quiet --wheel --no-build-isolation --no-create-gitignore --out-dir dist
	.tools/cluster/bin/helm package daemonset --destination dist
	$(BIN)/python -m tests.cluster.harness.dockerfile dist $(BASE_IMAGE)

test-cluster: $(CLUSTER_TOOLS) .tools/cluster/kernel.installed .tools/databases/.unpacked \
		.tools/bin/victoria-logs .tools/bin/prometheus
	$(CLUSTER) run $(PYTEST) -n 2 --dist loadgroup -m cluster $(ARGS)

# A real spark-submit on the test cluster. It needs Java 25, and downloads pyspark.
test-spark: $(CLUSTER_TOOLS) .tools/bin/victoria-logs
	WITH_SPARK=1 $(CLUSTER) run $(PYTEST) -m cluster tests/cluster/spark/check_spark.py $(ARGS)

# An upgrade under load from the last release, which it takes from git's history, and the rollback.
LAST_RELEASE := 457f3ec
RELEASED := .tools/cluster/released-$(LAST_RELEASE)
test-upgrade: $(CLUSTER_TOOLS) | $(RELEASED)
	RELEASED=$(CURDIR)/$(RELEASED) $(CLUSTER) run $(PYTEST) tests/cluster/check_upgrade.py $(ARGS)

$(RELEASED):
	mkdir -p $(@D)
	git archive --prefix=$(@F)/ --output=$@.tar $(LAST_RELEASE)
	tar --extract --file=$@.tar --directory=$(@D)
	rm $@.tar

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

buildah:
	@command -v buildah > /dev/null || \
		{ apt-get update -qq && apt-get install -y -qq --no-install-recommends buildah; }

$(BASE): daemonset/Dockerfile  # It names the version of Python.

.tools/cluster/%.installed: tests/cluster/install-tools.sh
	$< $* .tools/cluster
	sha256sum $< > $@
