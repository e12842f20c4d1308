.PHONY: test-browser

# SCREENSHOT=docs/images/log-view.png renews the picture of the log view.
test-browser: $(VENV)
	command -v chromium && command -v chromedriver || \
		{ apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium chromium-driver; }
	$(PYTEST) -n 3 --dist loadgroup -m browser $(ARGS)
