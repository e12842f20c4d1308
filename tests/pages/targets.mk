# The pages are opened in these two, each with the FAB auth manager.
test-browser: .tools/airflow/2.11/.installed .tools/airflow/3.4/.installed

.PHONY: page-picture

# Needs chromium and chromedriver on the PATH. Airflow's font is in Debian's fonts-inter.
page-picture: $(VENV) .tools/airflow/3.4/.installed
	$(BIN)/python -m tests.pages.picture
