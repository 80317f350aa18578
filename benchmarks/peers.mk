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

bench-peers: build/oracles/2.10/.peers ## Install PyTorch and the other peers, and run the benchmarks
	$(MAKE) bench PYTHON='$(PEER_PYTHON)'
