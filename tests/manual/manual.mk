.PHONY: tutorials

tutorials: setup-test ## Run the tutorials, and save their outputs
	$(PYTHON) tests/manual/refresh.py
