.PHONY: test-native-libraries test-glibc

test-native-libraries: setup-test setup-native ## Compare deep scans with deleting real libraries' objects
	$(PYTHON) -m pytest -m slow -rP tests/native/real

test-glibc: setup-test ## Run the deep scan's tests under other versions of glibc
	tests/native/other-glibc.sh $(PYTHON)
