.PHONY: test-native-libraries test-glibc

test-native-libraries: setup-test ## Compare deep scans with deleting real libraries' objects
	@$(PYTHON) -m pip install --quiet hnswlib  # It has no wheel, and needs build tools of its own.
	@$(MAKE) --no-print-directory setup-native
	$(PYTHON) -m pytest -m slow -rP tests/native/real

test-glibc: setup-test ## Run the deep scan's tests under other versions of glibc
	tests/native/other-glibc.sh $(PYTHON)
