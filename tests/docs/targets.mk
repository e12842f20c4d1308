.PHONY: docs

docs: $(VENV)
	$(BIN)/python -m tests.docs.references
