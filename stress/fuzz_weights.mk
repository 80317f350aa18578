.PHONY: fuzz-weights

fuzz-weights: build ## Fuzz the safetensors reader for ten minutes (ARGS=-max_total_time=60 for one)
	$(PY) -m pip install --quiet atheris
	$(PY) stress/fuzz/weights_fuzzer.py $(ARGS)
