.PHONY: report-picture

# Needs chromium on the PATH.
report-picture: $(VENV)
	$(BIN)/python -m tests.tracker.picture
