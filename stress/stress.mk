.PHONY: stress stress-long sanitize sanitize-one

STRESS := $(PY) -m pytest stress -n auto --host=$(BUILD)/bin/stress_host

stress: build $(VENV)/.has-test ## Run the stress suite (ARGS="--interpreters 16 --duration 60 --seed 1")
	$(VENV)/bin/cmake --build $(BUILD) --target stress_host
	$(STRESS) $(ARGS)

stress-long: build $(VENV)/.has-test ## Run all the scenarios in one process, for 10^9 checked calls
	$(PY) -m pytest stress/long_run.py --calls 1e9 --cycles 3000 --duration 420 $(ARGS)

# Both sanitizers use one build tree, so that what neither instruments is compiled once.
sanitize: ## Run C++ tests and scenarios under ThreadSanitizer, then AddressSanitizer and UBSan
	$(MAKE) sanitize-one SANITIZE=thread BUILD=build/$(NAME)-sanitize
	$(MAKE) sanitize-one SANITIZE=address,undefined BUILD=build/$(NAME)-sanitize

# CPython is never finalised in a host, so what it holds at exit would count as leaks. Its own
# allocator would hide its objects from AddressSanitizer. A sanitizer's own memory grows.
sanitize-one: export ASAN_OPTIONS = detect_leaks=0
sanitize-one: export TSAN_OPTIONS = suppressions="$(CURDIR)/stress/tsan.supp"
sanitize-one: export UBSAN_OPTIONS = halt_on_error=1:print_stacktrace=1
sanitize-one: export PYTHONMALLOC = $(if $(findstring address,$(SANITIZE)),malloc)
sanitize-one: configure $(VENV)/.has-test
	@! cat $(BUILD)/bin/no-libpython.txt 2>/dev/null
	$(VENV)/bin/cmake $(BUILD) --log-level=WARNING -DPYINTERP_SANITIZE_QUICK=ON >/dev/null
	$(VENV)/bin/cmake --build $(BUILD) --parallel $$(nproc) --target stress_host deploy_tests _C _host
	$(PY) -m pytest stress/sanitized.py -n auto --host=$(BUILD)/bin/stress_host --growth=inf \
	  --interpreters=2 --threads=2 --duration=3 $(ARGS)
