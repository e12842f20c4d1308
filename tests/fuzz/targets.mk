.PHONY: fuzz

# Coverage-guided fuzzing of the parsers, outside CI. FUZZ_SECONDS is the time for each.
fuzz: $(VENV)
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	$(BIN)/python -m tests.fuzz.run $(ARGS)
