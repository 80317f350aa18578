"""The calls that dispatch.py times. Subinterpreters import this, so it must not import NumPy."""

import functools
import importlib
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

NATIVE = """
using namespace pyinterp;
Tensor first(const Tensor& a, const Tensor&, Scalar) { return a; }
PYINTERP_LIBRARY_IMPL(aten, OverrideCPU, m) { m.impl("add.Tensor", first); }
"""


@functools.cache
def _native_library() -> str:
    from pyinterp.utils.cpp_extension import load_inline

    with load_inline("benchmark", NATIVE) as kernels:
        return kernels.source


@contextmanager
def _prepared(torch: Any, case: str) -> Iterator[Any]:
    """What to call with two tensors."""
    add = torch.ops.aten.add.Tensor
    if case in ("add", "a + b"):
        yield add
    elif case == "add outside where":
        scoped = torch.override(add, lambda base, a, b: base(a, b), where="*.q_proj")
        with scoped, torch.module_scope("layers.0.mlp"):
            yield add
    elif case == "native":
        with torch.ops.load_library(_native_library(), scope="interpreter"):
            yield add
    elif case == "python kernel":
        scoped = getattr(torch.library, "_scoped_library", torch.library.Library)
        with scoped("bench", "DEF") as library:
            library.define("first(Tensor a, Tensor b) -> Tensor")
            library.impl("first", lambda a, b: a, "CPU")
            yield torch.ops.bench.first.default
    elif case == "override" and torch.__name__ == "torch":
        base = torch.library.get_kernel(add, "CPU")
        with torch.library._scoped_library("aten", "IMPL") as library:
            library.impl(
                add, lambda keys, a, b: base.call_boxed(keys, a, b), "CPU", with_keyset=True
            )
            yield add
    elif case == "override":
        with torch.override(add, lambda base, a, b: base(a, b)):
            yield add
    elif case == "mode":
        home = torch.utils._python_dispatch if torch.__name__ == "torch" else torch

        class PassThrough(home.TorchDispatchMode):  # type: ignore[misc, name-defined]
            def __torch_dispatch__(
                self, func: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                return func(*args, **(kwargs or {}))

        with PassThrough():
            yield add
    else:
        schema = "(Tensor a, Tensor b) -> ()"
        yield torch.library.custom_op(
            "bench_custom::nothing", lambda a, b: None, mutates_args=(), schema=schema
        )


def sample(package: str, case: str, calls: int) -> float:
    """Seconds per call."""
    torch = importlib.import_module(package)
    a, b = torch.ones(1), torch.ones(1)
    with _prepared(torch, case) as function:
        statement = case if case == "a + b" else "f(a, b)"
        loop = timeit.Timer(statement, "f, a, b = names", globals={"names": (function, a, b)})
        loop.timeit(calls // 10)
        return loop.timeit(calls) / calls


def override_add() -> None:
    importlib.import_module("pyinterp").override("aten::add.Tensor", lambda base, a, b: base(a, b))


def add_between(x: Any, start: float, end: float) -> int:
    """How many thousands of adds ran between two readings of the monotonic clock."""
    pyinterp = importlib.import_module("pyinterp")
    add, x = pyinterp.ops.aten.add.Tensor, pyinterp.ones(1) if x is None else x
    loop = timeit.Timer("add(x, x)", globals={"add": add, "x": x})
    time.sleep(max(start - time.monotonic(), 0))
    rounds = 0
    while time.monotonic() < end:
        loop.timeit(1000)
        rounds += 1
    return rounds


def nothing(x: object) -> None:
    pass
