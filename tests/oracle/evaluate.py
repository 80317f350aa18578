"""Runs a row against a torch-like module, and describes the outcome as plain data.

This file runs in both environments, so it keeps to Python 3.11. As a script it is the oracle.
"""

import ast
import contextlib
import math
import os
import pickle
import sys
import warnings
from functools import partial

import numpy as np

SHORT_NAMES = {
    "b8": "bool",
    "u8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
}


def name_of(dtype):
    return str(dtype).rpartition(".")[2]


class Inputs:
    """Seeded tensors. They are made without operators, so a row tests only what it calls."""

    def __init__(self, torch, device):
        self.torch = torch
        self.device = device
        self.random = np.random.RandomState(0)  # NumPy promises never to change this stream.
        self.busy = False

    def names(self):
        torch = self.torch
        return {
            "torch": torch,
            "aten": torch.ops.aten,
            "F": torch.nn.functional,
            "np": np,
            "device": self.device,
            "nan": math.nan,
            "inf": math.inf,
            "make": self.make,
            "T": self.literal,
            "special": self.special,
            **{
                short: partial(self.make, getattr(torch, name))
                for short, name in SHORT_NAMES.items()
            },
        }

    def make(self, dtype, *shape, low=None, high=None):
        """Uniform in [low, high): by default -2 to 2 for floats, and -9 (or 0) to 10 otherwise."""
        name = name_of(dtype)
        if name == "complex64":
            real, imag = self.random.uniform(low or -2, high or 2, size=(2, *shape))
            return self.literal(real + 1j * imag, dtype)
        bounds = {"bool": (0, 2), "uint8": (0, 10)}.get(name, (-9, 10))
        draw = self.random.randint
        if "float" in name:
            bounds, draw = (-2, 2), self.random.uniform
        low = bounds[0] if low is None else low
        high = bounds[1] if high is None else high
        return self.literal(draw(low, high, size=shape), dtype)

    def special(self, dtype):
        """Twelve awkward values of a dtype."""
        name = name_of(dtype)
        if "float" in name:
            values = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1, 0.5, -1.5, 2.5, 1e-4, 6e4]
        elif name == "bool":
            values = [True, False, False] * 4
        else:
            low, high = np.iinfo(name).min, np.iinfo(name).max
            values = np.array([low, high, low + 1, high - 1, 0, 1, -1, 2, -2, 7, -7, 64])
        return self.literal(values, dtype)

    def literal(self, data, dtype=None):
        array = np.array(data)
        if dtype is None:
            narrower = {"float64": "float32", "complex128": "complex64"}
            dtype = getattr(self.torch, narrower.get(array.dtype.name, array.dtype.name))
        self.busy = True
        try:
            if self.device != "cpu" or array.size == 0:
                return self.torch.ops.aten.empty(array.shape, dtype=dtype, device=self.device)
            if name_of(dtype) == "bfloat16":
                return self.torch.tensor(array.astype("float32").tolist(), dtype=dtype)
            return self.torch.from_dlpack(array.astype(name_of(dtype)))
        finally:
            self.busy = False


def describe(torch, value):
    if isinstance(value, torch.Tensor):
        dtype, device = name_of(value.dtype), str(value.device)
        wide = "complex128" if "complex" in dtype else "float64" if "float" in dtype else "int64"
        return {
            "dtype": dtype,
            "shape": tuple(value.shape),
            "strides": tuple(value.stride()),
            "device": device,
            "values": (wide, np.array(value.tolist(), wide).tobytes()) if device == "cpu" else None,
        }
    if isinstance(value, (tuple, list)):
        return [describe(torch, item) for item in value]
    if isinstance(value, dict):
        return describe(torch, list(value.items()))
    if isinstance(value, (np.ndarray, np.generic)):
        return [value.dtype.name, list(value.shape), value.tolist()]
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if isinstance(value, (torch.dtype, torch.device, torch.layout, torch.memory_format)):
        return name_of(value)
    raise NameError(f"a row cannot end in a {type(value).__name__}")


def recording(mode_class, inputs, calls):
    class Recorder(mode_class):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if not inputs.busy:
                calls.append(str(func))
            return func(*args, **(kwargs or {}))

    return Recorder()


def execute(source, names):
    tree = ast.parse(source)
    last = ast.Expression(tree.body.pop().value)
    exec(compile(tree, "<row>", "exec"), names)
    return eval(compile(last, "<row>", "eval"), names)


def evaluate(torch, source, device="cpu", mode_class=None):
    """Returns the row's result, and the calls that a mode saw if its base class is given."""
    inputs, calls = Inputs(torch, device), []
    names = inputs.names()
    with recording(mode_class, inputs, calls) if mode_class else contextlib.nullcontext():
        result = execute(source, names)
    return {"result": describe(torch, result), "calls": calls}


def serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What PyTorch prints must stay out of the answers.
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    while sys.stdin.buffer.peek(1):
        source, calls = pickle.load(sys.stdin.buffer)
        try:
            answer = evaluate(torch, source, mode_class=TorchDispatchMode if calls else None)
        except Exception as error:
            builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            answer = {"error": builtin.__name__, "message": str(error)}
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
