.PHONY: embed

embed: build ## Serve the demo model from a C++ host (ARGS="MODEL INPUT.json TENANT.py ..." for another)
	$(BUILD)/bin/pyinterp_host $(ARGS)
