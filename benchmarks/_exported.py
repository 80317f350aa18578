"""The models that examples/export_models.py knows, as .pt2 files and on the peers."""

import functools
import os
import runpy
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import CannotRunError, installed

type Inputs = dict[str, NDArray[Any]]
type Forward = Callable[[], NDArray[Any]]

ROOT = Path(__file__).parent.parent
SCRIPT = ROOT / "examples" / "export_models.py"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE_SMOLLM2 = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FOLDER = Path(os.environ.get("PYINTERP_MODELS", ROOT / "build" / "models"))


def text(tokens: int) -> Inputs:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def image() -> Inputs:
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def first_output(result: Any) -> NDArray[Any]:
    return np.asarray(next(iter(result.values())) if isinstance(result, dict) else result)


def can_export() -> bool:
    return installed("torch") and installed("transformers")


def program_file(name: str) -> Path:
    """Exports it on first use."""
    return _made_by([SCRIPT, FOLDER, name], FOLDER / f"{name}.pt2")


def smollm2_folder(dtype: str = "float32") -> Path:
    """SmolLM2-135M with its cache."""
    return _folder(SMOLLM2, "smollm2" if dtype == "float32" else "smollm2-bf16", dtype)


def large_folder(precision: str | None = None) -> Path:
    """SmolLM2-1.7B, as exported by default or with `--precision`."""
    path = FOLDER / "-".join(filter(None, ["smollm2-1.7b", precision]))
    options = ["--precision", precision] if precision else []
    return _made_by(["-m", "pyinterp", "export", LARGE_SMOLLM2, path, *options], path)


def minilm_folder() -> Path:
    """MiniLM with its pooling."""
    return _folder("sentence-transformers/all-MiniLM-L6-v2", "minilm", "float32")


def reranker_folder() -> Path:
    return _folder(RERANKER, "msmarco", "float32")


def _folder(model: str, name: str, dtype: str) -> Path:
    path = FOLDER / name
    return _made_by(["-m", "pyinterp", "export", model, path, "--dtype", dtype], path)


def _made_by(arguments: list[str | Path], path: Path) -> Path:
    """`path`. If it is missing, Python is first run with `arguments` to write it."""
    if not path.exists():
        if not can_export():
            raise CannotRunError("exporting the model needs torch and transformers")
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return path


@functools.cache
def _module(name: str) -> Any:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    script = runpy.run_path(str(SCRIPT))
    recipe = script["RECIPES"][name]()
    return script["build"](recipe, recipe.attention[0])


def on_pytorch(name: str, inputs: Inputs) -> Forward:
    import torch

    module, tensors = _module(name), {key: torch.from_numpy(x) for key, x in inputs.items()}
    forward: Forward = torch.inference_mode()(lambda: module(**tensors)[0].numpy())
    return forward


def on_onnx_runtime(name: str, inputs: Inputs, *, int8: bool = False) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    path = _int8_onnx_file(name, inputs) if int8 else _onnx_file(name, inputs)
    session = onnxruntime.InferenceSession(path, options)
    feed = _onnx_inputs(name, inputs)
    return lambda: session.run(None, feed)[0]


def _openvino_core() -> Any:
    import openvino

    return openvino.Core()


def openvino_has_bf16() -> bool:
    return "BF16" in _openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def on_openvino(name: str, inputs: Inputs, precision: str = "f32") -> Forward:
    core, feed = _openvino_core(), _onnx_inputs(name, inputs)
    model = core.read_model(_onnx_file(name, inputs))
    model.reshape({key: list(x.shape) for key, x in feed.items()})  # Fixed shapes are its fastest.
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def _onnx_inputs(name: str, inputs: Inputs) -> Inputs:
    if name == "minilm":
        return inputs | {"token_type_ids": np.zeros_like(inputs["input_ids"])}
    return inputs


def _int8_onnx_file(name: str, inputs: Inputs) -> str:
    """Dynamic quantisation, with a scale for each channel of a weight."""
    path = FOLDER / f"{name}.int8.onnx"
    if not path.exists():
        from onnxruntime.quantization import quantize_dynamic

        source = _onnx_file(name, inputs)
        quantize_dynamic(source, path, op_types_to_quantize=["MatMul"], per_channel=True)
    return str(path)


def _onnx_file(name: str, inputs: Inputs) -> str:
    """MiniLM's published export; the others are exported at the benchmark's one shape."""
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        import torch

        tensors = {key: torch.from_numpy(x) for key, x in inputs.items()}
        torch.onnx.export(_module(name), (), path, kwargs=tensors, verbose=False)
    return str(path)
