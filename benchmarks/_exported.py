"""The models that examples/export_models.py knows, as .pt2 files and on the two peers."""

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

from benchmarks.harness import installed

type Inputs = dict[str, NDArray[Any]]
type Forward = Callable[[], NDArray[Any]]

ROOT = Path(__file__).parent.parent
SCRIPT = ROOT / "examples" / "export_models.py"
FOLDER = Path(os.environ.get("PYINTERP_MODELS", ROOT / "build" / "models"))


def text(tokens: int) -> Inputs:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def can_export() -> bool:
    return installed("torch") and installed("transformers")


def program_file(name: str) -> Path | None:
    """Exports it on first use. None if that is needed and PyTorch is not installed."""
    path = FOLDER / f"{name}.pt2"
    if not path.exists() and can_export():
        subprocess.run([sys.executable, SCRIPT, FOLDER, name], check=True, capture_output=True)
    return path if path.exists() else None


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


def on_onnx_runtime(name: str, inputs: Inputs) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(_onnx_file(name, inputs), options)
    if name == "minilm":
        inputs = inputs | {"token_type_ids": np.zeros_like(inputs["input_ids"])}
    return lambda: session.run(None, inputs)[0]


def _onnx_file(name: str, inputs: Inputs) -> str:
    """MiniLM's published export; the others are exported at the benchmark's one shape."""
    import torch
    from huggingface_hub import hf_hub_download

    if name == "minilm":
        return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        tensors = {key: torch.from_numpy(x) for key, x in inputs.items()}
        torch.onnx.export(_module(name), (), path, kwargs=tensors, verbose=False)
    return str(path)
