.PHONY: fuzz-requests fuzz-json-arrays

fuzz-requests: build $(VENV)/.has-serve ## Fuzz the server's request decoders for ten minutes (ARGS=--seconds=60 for one)
	$(PY) stress/fuzz/request_fuzzer.py $(ARGS)

fuzz-json-arrays: ## Fuzz their C++ half under sanitizers for ten minutes (needs clang; ARGS go to libFuzzer)
	mkdir -p build/fuzz/json_arrays
	split -l 1 stress/fuzz/json_arrays_seeds.txt build/fuzz/json_arrays/seed-
	$${CLANGXX:-clang++} -std=c++20 -O1 -g -Icsrc -o build/fuzz/json_arrays_fuzzer \
	  -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
	  stress/fuzz/json_arrays_fuzzer.cpp csrc/python/host/json_arrays.cpp
	build/fuzz/json_arrays_fuzzer -max_total_time=600 -timeout=10 -print_final_stats=1 \
	  -artifact_prefix=build/fuzz/ $(ARGS) build/fuzz/json_arrays
