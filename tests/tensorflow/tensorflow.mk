# TensorFlow slows every snapshot, and Keras would be found by other libraries. So it gets an
# environment of its own, which sees the main one. TENSORFLOW="a==1 b==2" chooses other versions.
TENSORFLOW ?= $(shell $(PYTHON) -c "import tomllib; print(*tomllib.load(open('pyproject.toml', \
	'rb'))['project']['optional-dependencies']['test-tensorflow'])")
TENSORFLOW_VENV ?= build/stacks/tensorflow

.PHONY: test-tensorflow test-old-tensorflow

test-tensorflow: setup-test ## Test TensorFlow and Keras; PYTEST_FLAGS="-m slow" runs the rest
	@$(PYTHON) -m venv --without-pip $(TENSORFLOW_VENV)
	@$(PYTHON) -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> "$$(echo $(TENSORFLOW_VENV)/lib/python*/site-packages)/main.pth"
	@$(TENSORFLOW_VENV)/bin/python -m pip install --quiet --no-compile $(TENSORFLOW)
	$(TENSORFLOW_VENV)/bin/python -m pytest -q tests/tensorflow $(PYTEST_FLAGS)

test-old-tensorflow: ## Test TensorFlow 2.18 and Keras 3.6, and prove the scenarios on them
	@$(MAKE) --no-print-directory test-tensorflow TENSORFLOW="tensorflow-cpu==2.18.1 keras==3.6.0" \
		TENSORFLOW_VENV=build/stacks/old-tensorflow PYTEST_FLAGS="-m ''"
