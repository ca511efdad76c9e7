VARIANTS := 3.11 3.12 3.13 3.14 3.15 oldest portable

.PHONY: test-package test-installs

test-package: test-installs $(VARIANTS:%=test-on-%) ## Check every way to install, and every version

test-installs: setup-test-core ## Install a wheel, an sdist and a git URL, and use each
	$(PYTHON) -m pip install --quiet build
	$(PYTHON) -m pytest tests/package/installs.py

test-on-%:
	tests/package/test-on.sh $*
