.PHONY: embed embed-interpreters

# PyTorch is needed once, to export the model.
build/models/smollm2: | build build/oracles/2.10/.ready
	PYTHONPATH='$(CURDIR):$(CURDIR)/$(BUILD)' build/oracles/2.10/bin/python -P -m pyinterp export \
	  HuggingFaceTB/SmolLM2-135M-Instruct $@

embed: test-programs $(VENV)/.has-text $(if $(ARGS),,build/models/smollm2) ## Generate with three variants from C++ (ARGS="MODEL TENANT.py QUESTION")
	@! cat $(BUILD)/bin/no-libpython.txt 2>/dev/null
	$(BUILD)/bin/pyinterp_generate $(or $(ARGS),build/models/smollm2 examples/requests/top_n_sigma.py)

embed-interpreters: test-programs ## Run a model on bare interpreters from C++ (ARGS="MODEL INPUT.json TENANT.py ...")
	@! cat $(BUILD)/bin/no-libpython.txt 2>/dev/null
	$(BUILD)/bin/pyinterp_host $(ARGS)
