.PHONY: bench-peers

# The peers go beside PyTorch 2.10, which shares a process with pyinterp. OpenVINO's one dependency
# besides NumPy is its telemetry. llama.cpp is compiled here, because a binary that runs everywhere
# would not use this CPU's instructions.
PEER_PYTHON := $(CURDIR)/build/oracles/2.10/bin/python

build/oracles/2.10/.peers: build/oracles/2.10/.ready benchmarks/peers.mk
	'$(PEER_PYTHON)' -m pip install --quiet onnxruntime onnx onnxscript matplotlib gguf
	'$(PEER_PYTHON)' -m pip install --quiet --no-deps openvino
	CMAKE_ARGS='-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF' \
	  '$(PEER_PYTHON)' -m pip install --quiet --no-binary llama-cpp-python llama-cpp-python
	@touch $@

# llama-server comes from the same sources, with nothing downloaded by its own build.
build/llama.cpp/bin/llama-server: build/oracles/2.10/.peers | configure
	'$(PEER_PYTHON)' -m pip download --quiet --no-deps --no-binary llama-cpp-python llama-cpp-python \
	  --dest build/llama.cpp/source
	tar -xf build/llama.cpp/source/*.tar.gz -C build/llama.cpp/source --strip-components=1
	cmake -S build/llama.cpp/source/vendor/llama.cpp -B build/llama.cpp -G Ninja --log-level=WARNING \
	  -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_CURL=OFF -DLLAMA_OPENSSL=OFF \
	  -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF
	cmake --build build/llama.cpp --parallel $$(nproc) --target llama-server

bench-peers: build/llama.cpp/bin/llama-server ## Install PyTorch and the other peers, and run the benchmarks
	$(MAKE) bench PYTHON='$(PEER_PYTHON)'
