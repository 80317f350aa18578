"""A tenant's file that puts a C++ kernel in place of every RMS norm of a Llama model.

pyinterp export HuggingFaceTB/SmolLM2-135M-Instruct smollm2
pyinterp generate smollm2 --prompt Hello --tenant plain --tenant cpp=examples/rms_norm/cpp_norm.py
"""

from collections.abc import Callable
from pathlib import Path

import pyinterp
from pyinterp import Tensor
from pyinterp.utils.cpp_extension import load_inline

EPS = 1e-5  # rms_norm_eps, in the model's config.json

load_inline("rms_norm", Path(__file__).with_name("rms_norm.cpp").read_text())
rms_norm = pyinterp.ops.mine.rms_norm.default


@pyinterp.override_module(type="LlamaRMSNorm")
def norm(base: Callable[[Tensor], Tensor], x: Tensor) -> object:
    module = pyinterp.current_module()
    if module is None or x.dtype is not pyinterp.float32:
        return base(x)
    return rms_norm(x, module.weights["weight"], EPS)
