"""The MiniLM example, and the same source running on PyTorch as its peer."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

EXAMPLE = Path(__file__).parent.parent / "examples" / "minilm"
REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"


def inputs(tokens: int) -> dict[str, NDArray[np.int64]]:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def on_pytorch() -> Callable[..., Any]:
    """forward(**inputs). This is a harder peer than transformers, whose modules add overhead."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    torch.set_num_threads(1)
    source = (EXAMPLE / "model.py").read_text().replace("import pyinterp as torch", "import torch")
    # PyTorch has no module_scope, and should not pay for a stand-in.
    source = re.sub(r"with torch\.module_scope\(.*\):", "if True:", source)
    names: dict[str, Any] = {}
    exec(source, names)
    weights = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    forward: Callable[..., Any] = torch.inference_mode()(names["forward"])
    return functools.partial(forward, weights)
