.PHONY: docs

docs: $(VENV)
	$(BIN)/python -m tests.docs.references
	$(BIN)/python -m tests.chart.schema
