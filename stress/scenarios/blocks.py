"""Every `with` block that pyinterp offers, and what a caller can see once it has been left."""

import pyinterp
from pyinterp import _C, Tensor
from pyinterp.library import Library
from pyinterp.utils._mode_utils import no_dispatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager
    from typing import Any

X = (pyinterp.arange(16.0).view(4, 4) / 7).freeze()


class Doubling(pyinterp.TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        return func(*args, **(kwargs or {})) * 2


@pyinterp.module_scope("layer")
def layer(x: Tensor) -> Tensor:
    result: Tensor = pyinterp.sinh(pyinterp.mm(x, x))
    return result


# `observe` can tell when any of them has been left open.
BLOCKS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "autocast": lambda: pyinterp.autocast("cpu"),
    "autocast to float16": lambda: pyinterp.autocast("cpu", pyinterp.float16),
    "include_keys": lambda: pyinterp.include_keys("AutogradCPU"),
    "exclude_keys": lambda: pyinterp.exclude_keys("ADInplaceOrView"),
    "no_grad": pyinterp.no_grad,
    "inference_mode": pyinterp.inference_mode,
    "no_dispatch": no_dispatch,
    "a mode": Doubling,
    "override": lambda: pyinterp.override("aten::sinh", lambda base, x: base(x) + 1),
    "override with where": lambda: pyinterp.override("aten::sinh", lambda base, x: x, where="*"),
    "after": lambda: pyinterp.after("aten::sinh", lambda result, x: result + 1),
    "override_module": lambda: pyinterp.override_module("layer", lambda base, x: base(x)),
    "module_scope": lambda: pyinterp.module_scope("outer"),
    "precision": lambda: pyinterp.recipes.precision("bf16"),
    "profile": pyinterp.profile,
    "Library": lambda: Library("aten", "IMPL"),
}


def use(outer: str, inner: str) -> None:
    with BLOCKS[outer]() as first, BLOCKS[inner]():
        if isinstance(first, Library):
            first.impl("sinh", lambda x: x, "OverrideCPU")
        layer(X)


def use_for_ever(outer: str, inner: str, begun: Tensor | None = None) -> None:
    if begun is not None:
        memoryview(begun)[0] = 1.0  # type: ignore[call-overload]
    while True:
        use(outer, inner)


def observe() -> dict[str, object]:
    """The bits of a result, and the state that could change another's."""
    result = layer(X)
    # In a long run, other scenarios register in the main interpreter too.
    registrations = [
        f"{each.op} at {each.site}"
        for each in pyinterp.registrations()
        if __file__ in each.site or "/scenarios/" not in each.site
    ]
    return {
        "result": (str(result.dtype), result.tolist()),
        "keys": repr(_C.local_keys()),
        "open scopes": _C.open_scopes(),
        "module": repr(pyinterp.current_module()),
        "registrations": registrations,
    }
