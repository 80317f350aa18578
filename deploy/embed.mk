.PHONY: embed

embed: test-programs ## Serve the demo model from a C++ host (ARGS="MODEL INPUT.json TENANT.py ..." for another)
	@! cat $(BUILD)/bin/no-libpython.txt 2>/dev/null
	$(BUILD)/bin/pyinterp_host $(ARGS)
