.PHONY: zoo

# The files stay in build/models/zoo, so only the first run pays for the exports.
zoo: build $(VENV)/.has-test build/oracles/2.13/.ready ## Compare every architecture of the zoo with PyTorch
	PYINTERP_ZOO=all $(WITH_ORACLES) $(PY) -m pytest tests/oracle/test_zoo.py $(ARGS)
