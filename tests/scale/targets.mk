# Long runs, outside CI. Their pods are simulated; the agents and the exporter are real.
.PHONY: soak fleet

soak: $(VENV) .tools/bin/victoria-logs
	$(BIN)/python -m tests.scale.soak $(ARGS)

fleet: $(VENV)
	$(BIN)/python -m tests.scale.fleet $(ARGS)
