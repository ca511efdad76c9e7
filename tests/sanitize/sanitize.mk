.PHONY: test-guard bench-guard

test-guard: setup-test ## Run NumPy's own tests under guard, and audit common calls
	$(PYTHON) tests/sanitize/numpy_suite.py
	$(PYTHON) -m pytest tests/sanitize/test_real_libraries.py

bench-guard: setup-test ## Measure guards and audits
	$(PYTHON) tests/benchmarks/sanitize.py
