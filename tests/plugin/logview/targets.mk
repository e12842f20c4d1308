.PHONY: check-browser

# Needs Debian's chromium and chromium-driver. ARGS=docs/images/log-view.png renews the screenshot.
check-browser: $(VENV)
	$(BIN)/python -m tests.plugin.logview.check_in_browser $(ARGS)
