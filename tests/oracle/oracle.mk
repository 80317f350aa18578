.PHONY: test-torch oracles

# PyTorch 2.13 is the oracle. 2.10 is the newest that conda-forge builds for Python 3.14, so it is
# the one that can share a process with pyinterp.
TORCH_ENV = sh tools/conda-env.sh build/oracles/$(1) python=$(2) 'pytorch=$(1).*=cpu_mkl*' numpy pip

build/oracles/2.13/.ready: ORACLE = $(call TORCH_ENV,2.13,3.12)
build/oracles/2.10/.ready: ORACLE = $(call TORCH_ENV,2.10,3.14)
build/oracles/%/.ready: tests/oracle/requirements.txt
	python=$$($(ORACLE)) && "$$python" -m pip install --quiet --no-compile -r $<
	@touch $@

build/clients/.ready: tests/oracle/clients/requirements.txt
	'$(BASE_PYTHON)' -m venv build/clients
	build/clients/bin/python -m pip install --quiet --no-compile --disable-pip-version-check -r $<
	@touch $@

WITH_ORACLES := PYINTERP_CLIENTS_PYTHON='$(CURDIR)/build/clients/bin/python' \
  PYINTERP_ORACLE_PYTHON='$(CURDIR)/build/oracles/2.13/bin/python' \
  PYINTERP_OLD_ORACLE_PYTHON='$(CURDIR)/build/oracles/2.10/bin/python'

oracles: build/oracles/2.13/.ready build/oracles/2.10/.ready build/clients/.ready

test-torch: build $(VENV)/.has-test oracles ## Compare with PyTorch, which it gets from conda-forge
	$(WITH_ORACLES) $(PYTEST) -n auto $(or $(ARGS),tests/oracle)
