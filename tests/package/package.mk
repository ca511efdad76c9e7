INSTALLS := wheel sdist git
PYTHONS := 3.11 3.12 3.13 3.14 3.15
TORCHES := 2.3.1 2.4.1 2.5.1 2.6.0 2.7.1 2.8.0 2.9.1 2.10.0 2.12.1 2.14.1
STACKS := $(INSTALLS) $(PYTHONS) oldest colab portable $(TORCHES:%=torch-%)

.PHONY: test-matrix

test-matrix: ## Test every install, Python, torch and system; this takes hours
	@$(MAKE) --no-print-directory --keep-going \
		$(STACKS:%=test-on-%) test-lab-versions audit-wheel test-cross

test-on-%:
	tests/package/test-on.sh $*
