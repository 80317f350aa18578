.PHONY: stress sanitize sanitize-one

STRESS := $(PY) -m pytest stress -n auto --host=$(BUILD)/bin/stress_host

stress: build $(VENV)/.has-test ## Run the stress suite (ARGS="--interpreters 16 --duration 60 --seed 1")
	$(VENV)/bin/cmake --build $(BUILD) --target stress_host
	$(STRESS) $(ARGS)

sanitize: build ## Run the C++ scenarios under ThreadSanitizer, then AddressSanitizer and UBSan
	$(MAKE) sanitize-one SANITIZE=thread
	$(MAKE) sanitize-one SANITIZE=address,undefined

# CPython is never finalised in a host, so what it holds at exit would count as leaks. Its own
# allocator would hide its objects from AddressSanitizer.
sanitize-one: export ASAN_OPTIONS = detect_leaks=0
sanitize-one: export UBSAN_OPTIONS = halt_on_error=1:print_stacktrace=1
sanitize-one: export PYTHONMALLOC = $(if $(findstring address,$(SANITIZE)),malloc)
sanitize-one: configure $(VENV)/.has-test
	@! cat $(BUILD)/bin/no-libpython.txt 2>/dev/null
	$(VENV)/bin/cmake $(BUILD) --log-level=WARNING -DPYINTERP_SANITIZE_QUICK=ON >/dev/null
	$(VENV)/bin/cmake --build $(BUILD) --parallel $$(nproc) --target stress_host _C _host
	$(STRESS) -k test_host $(ARGS)
