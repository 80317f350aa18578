"""llama-server as a peer, with PEFT's adapters converted for it. `make bench-peers` builds it."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

from safetensors.numpy import load_file

from benchmarks import _exported, _llama_cpp
from benchmarks.harness import CannotRunError

PROGRAM = Path(os.environ.get("LLAMA_SERVER", _exported.ROOT / "build/llama.cpp/bin/llama-server"))


def convert_adapter(model: Path, adapter: Path) -> Path:
    import gguf

    config = json.loads((model / "config.json").read_text())
    alpha = json.loads((adapter / "adapter_config.json").read_text())["lora_alpha"]
    writer = gguf.GGUFWriter(path := adapter / "adapter.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", alpha)
    for name, array in load_file(adapter / "adapter_model.safetensors").items():
        layer, *module, factor, _ = name.partition("layers.")[2].split(".")
        theirs = _llama_cpp.LAYER[".".join(module)]
        if theirs in ("attn_q", "attn_k") and factor == "lora_B":
            array = _llama_cpp.interleave_halves(array, config["head_dim"])
        writer.add_tensor(f"blk.{layer}.{theirs}.weight.{factor.lower()}", array.astype("float16"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextlib.contextmanager
def serving(model: Path, adapters: Sequence[Path], context: int, flash: bool) -> Iterator[int]:
    """Gives the port. It has a slot of `context` tokens for each adapter."""
    if not PROGRAM.exists() or not _llama_cpp.available():
        raise CannotRunError("llama-server is not built; run `make bench-peers`")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {
        "--model": _llama_cpp.gguf_file(model, "Q8_0"),
        "--lora": ",".join(str(convert_adapter(model, adapter)) for adapter in adapters),
        "--parallel": len(adapters),
        "--ctx-size": len(adapters) * context,
        "--threads": os.process_cpu_count(),
        "--flash-attn": "on" if flash else "off",
        "--host": "127.0.0.1",
        "--port": port,
    }
    command = [str(PROGRAM), "--lora-init-without-apply"]
    command += [str(word) for pair in options.items() for word in pair]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        try:
            while not _is_up(port):
                if child.poll() is not None:
                    raise RuntimeError(f"{command} ended with status {child.returncode}")
                time.sleep(0.1)
            yield port
        finally:
            child.terminate()


def _is_up(port: int) -> bool:
    try:
        urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
    except OSError:
        return False
    return True
