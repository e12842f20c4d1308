# `make bench` measures the agent. `make bench-NAME` runs tests/benchmarks/NAME.py.
.PHONY: bench

bench: .tools/bin/vlagent bench-agent

bench-%: $(VENV)
	$(BIN)/python -m tests.benchmarks.$* $(ARGS)
