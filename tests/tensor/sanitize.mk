# The primitives' tests under AddressSanitizer and UBSan, with GCC on Linux. They are built in a
# copy, because a sanitised library cannot be imported by an ordinary interpreter.

SANITIZE_COPY := $(CURDIR)/build/sanitize
SANITIZE_PYTHON = $(if $(findstring /,$(PYTHON)),$(abspath $(PYTHON)),$(PYTHON))
# -fno-wrapv undoes a flag of Python's that would hide signed overflow.
SANITIZE_FLAGS := -O1 -g -fno-omit-frame-pointer -fno-wrapv \
	-fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZE_BUILD := CFLAGS="$(SANITIZE_FLAGS)" CXXFLAGS="$(SANITIZE_FLAGS)"
# libstdc++ must be loaded from the start, or the first C++ exception in torch aborts.
# CPython frees little at exit, so the tests check for leaks themselves, by counting live bytes.
SANITIZE_ENV = $(SANITIZE_BUILD) PYTHONPATH="$(SANITIZE_COPY)" PYTHONMALLOC=malloc \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1

.PHONY: sanitize
sanitize: setup-test ## Test the primitives under AddressSanitizer and UBSan
	rm -rf "$(SANITIZE_COPY)"
	mkdir -p "$(SANITIZE_COPY)"
	tar -c --exclude='*.so' --exclude=__pycache__ pyproject.toml cysrc tensorscope tests/tensor \
		| tar -x -C "$(SANITIZE_COPY)"
	cd "$(SANITIZE_COPY)" && $(SANITIZE_BUILD) "$(SANITIZE_PYTHON)" cysrc/hatch_build.py
	cd "$(SANITIZE_COPY)" && $(SANITIZE_ENV) "$(SANITIZE_PYTHON)" -m pytest --capture=sys tests/tensor
