LOOKS ?= 2000

.PHONY: test-threads

test-threads: setup-test ## Look 2,000 times beside working threads, on torch 2.13 and 2.10
	$(PYTHON) tests/threads/stress.py --looks $(LOOKS)
	tests/package/test-on.sh colab -- tests/threads/stress.py --looks $(LOOKS)
