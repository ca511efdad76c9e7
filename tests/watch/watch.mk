.PHONY: bench-writes

bench-writes: setup-test ## Measure watch, and %%inplace on a transformer's step
	$(PYTHON) tests/benchmarks/writes.py
