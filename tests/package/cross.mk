# Other systems, as far as x86-64 Linux can stand in for them. Each keeps what it installs and
# builds under build/cross/. CROSS_SUITES="snapshot tensor/test_views.py" runs only those tests.

CROSS_TARGETS := test-on-windows test-on-macos test-on-aarch64

.PHONY: test-cross $(CROSS_TARGETS) test-lab-versions audit-wheel

test-cross: $(CROSS_TARGETS) ## Run test-on-windows, test-on-macos and test-on-aarch64

test-on-windows: ## Build with mingw, and run the core tests under Wine
test-on-macos: ## Compile the portable modules for macOS on arm64
test-on-aarch64: ## Build for Linux on ARM, and run the core tests under qemu

$(CROSS_TARGETS): test-on-%: $(VENV)/.build-tools
	$(PYTHON) tests/package/cross/$*.py $(CROSS_SUITES)

test-lab-versions: setup-test-core ## Check that the oldest and newest JupyterLab accept the extension
	$(PYTHON) cysrc/front_end_build.py
	$(PYTHON) -m pytest tests/package/lab_versions.py

audit-wheel: setup-test-core ## Build the Linux wheel, repair it with auditwheel, and use it
	$(PYTHON) -m pip install --quiet auditwheel cibuildwheel patchelf
	$(PYTHON) -m pytest -rP tests/package/wheels.py
