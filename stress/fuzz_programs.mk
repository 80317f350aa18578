.PHONY: fuzz-programs

fuzz-programs: build $(VENV)/.has-test ## Fuzz the .pt2 reader for ten minutes (ARGS=-max_total_time=60 for one)
	$(PY) -m pip install --quiet atheris
	$(PY) stress/fuzz/program_fuzzer.py $(ARGS)
