"""An adapter's registrations. A tenant with `adapter=` imports only this, so it stays light."""

from __future__ import annotations

import pyinterp
from pyinterp._dispatch.registration import Group

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, TypedDict

    from pyinterp import Program, Tensor
    from pyinterp._tenants.current import BoundModel

    # A module's path, the operator of its product, the factors A and B, B's bias, and the scale.
    type Layer = tuple[str, str, Tensor, Tensor, Tensor | None, float]

    class Adapter(TypedDict):
        layers: list[Layer]
        weights: dict[str, Tensor]  # those that it replaces, by the model's names
        program: Program | None  # for a model that has one, that program with those weights


def register(adapter: Adapter, model: BoundModel | None) -> Group:
    return Group(_registrations(adapter, model))._start_and_keep()


def _registrations(adapter: Adapter, model: BoundModel | None) -> Iterator[Any]:
    if model and adapter["weights"]:
        program = adapter["program"]
        yield model._use_program(program) if program else model._replace_weights(adapter["weights"])
    # With `after`, the layer's own product can still be fused, and shared with other tenants.
    for path, operator, down, up, bias, scale in adapter["layers"]:
        input_index = 1 if operator == "aten::addmm" else 0
        update = _update(input_index, down, up, bias, scale)
        hook = pyinterp.after(operator, update, where=_exactly(path))
        hook._is_recipe = True
        yield hook
        if model and model.program is None:
            model._unproven[path] = hook
            yield model._unproven.pop, path, None


def _exactly(path: str) -> str:
    """The `where` pattern for one path."""
    return "".join(f"[{letter}]" if letter in "*?[" else letter for letter in path)


def _update(
    input_index: int, down: Tensor, up: Tensor, bias: Tensor | None, scale: float
) -> Callable[..., Tensor]:
    linear, add, dtype = pyinterp.ops.aten.linear.default, pyinterp.ops.aten.add.Tensor, down.dtype

    def lora(result: Tensor, *args: Any, **scales: Any) -> Tensor:
        x = args[input_index]
        if x.dtype != dtype:
            x = x.to(dtype)
        total: Tensor = add(result, linear(linear(x, down), up, bias), alpha=scale)
        return total if total.dtype == result.dtype else total.to(result.dtype)

    return lora
