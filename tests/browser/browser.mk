FRONT_END_SOURCES := $(shell find labextension/src labextension/schema -type f) \
	$(wildcard labextension/*.json labextension/*.mjs)

.PHONY: test-browser test-front-end lint-front-end bench-widgets soak screenshots

# An editable install copies the extension, so it has to be repeated after a change.
$(VENV)/.installed-browser $(VENV)/.installed-lab: $(FRONT_END_SOURCES)

test-browser: setup-browser ## Test the widgets and the extension in Chromium; a skip is a failure
	TENSORSCOPE_BROWSER=required $(PYTHON) -m pytest tests/browser/pages

test-front-end: setup-browser ## Run the TypeScript unit tests
	npm --prefix labextension --silent test

lint-front-end: setup-browser ## Check the TypeScript with tsc, ESLint and Prettier
	npm --prefix labextension --silent run lint

bench-widgets: setup-browser ## Measure the widgets' messages and first paint
	$(PYTHON) tests/benchmarks/widgets.py

soak: setup-browser ## Run 2,000 cells with the panel open, and watch the kernel's memory
	$(PYTHON) tests/benchmarks/soak.py

screenshots: setup-test setup-browser ## Photograph the views for the manual
	$(PYTHON) tests/browser/screenshots.py
