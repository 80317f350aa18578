"""An adapter's registrations. A tenant with `adapter=` imports only this, so it stays light."""

from __future__ import annotations

import pyinterp
from pyinterp import _C
from pyinterp._dispatch.override import Override
from pyinterp._dispatch.registration import Group, Registration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, Protocol, TypedDict

    from pyinterp import Program, Tensor

    # A module's path, the operator that applies its weight, and that weight.
    type Layer = tuple[str, str, Tensor]
    # `down`, `up`, the scale, the gain and the shift. See csrc/kernels/adapters/lora_hook.h.
    type Update = tuple[Tensor, Tensor, float, Tensor | None, Tensor | None]
    # How many rows a layer's weight has, which are the adapter's own, their values, and their bias.
    type Rows = tuple[int, Tensor, Tensor, Tensor | None]

    class Adapter(TypedDict):
        updates: list[tuple[Layer, Update]]
        rows: list[tuple[Layer, Rows]]
        weights: dict[str, Tensor]  # those that it replaces, by the model's names
        program: Program | None  # for a model that has one, that program with those weights
        vocab_size: int | None  # how many tokens its embedding takes, if not as many as the model's
        output_sizes: dict[str, int]  # the last size of each output, if not the model's

    class Model(Protocol):
        """What an adapter needs of `current_tenant().model`."""

        program: Program | None
        _unproven: dict[str, Registration]

        def _use_program(self, program: Program) -> tuple[Any, ...]: ...
        def _replace_weights(self, weights: dict[str, Tensor]) -> tuple[Any, ...]: ...


EMBEDDING = "aten::embedding"
# Where the input and the weight are among an operator's arguments, if not first and second.
_POSITIONS = {"aten::addmm": (1, 2), EMBEDDING: (1, 0)}

aten = pyinterp.ops.aten


class LayerHook(Registration):
    """An `after` hook on a layer's own call, which can still be fused and batched."""

    _is_recipe = True

    def __init__(self, layer: Layer, hook: Update | Callable[..., Tensor]) -> None:
        self.path, operator, self._weight = layer
        super().__init__("after", operator, "After", _exactly(self.path))
        self._hook = hook

    def _start(self) -> None:
        what = self.op, self._hook, self.where, self._weight, *_positions(self.op)
        self._take(_C.add_layer_hook, self._file, self._line, *what)


def register(adapter: Adapter, model: Model | None) -> Group:
    return Group(_registrations(adapter, model))._start_and_keep()


def _registrations(adapter: Adapter, model: Model | None) -> Iterator[Any]:
    if model and adapter["weights"]:
        program = adapter["program"]
        yield model._use_program(program) if program else model._replace_weights(adapter["weights"])
    for layer, rows in adapter["rows"]:
        if layer[1] == EMBEDDING:
            yield from _own_tokens(layer, rows)
        else:
            yield LayerHook(layer, _own_outputs(layer[1], rows))._start_and_keep()
    for layer, update in adapter["updates"]:
        hook = LayerHook(layer, _embedding_update(update) if layer[1] == EMBEDDING else update)
        yield hook._start_and_keep()
        if model and model.program is None:
            model._unproven[hook.path] = hook
            yield model._unproven.pop, hook.path, None


def _exactly(path: str) -> tuple[str]:
    """The `where` for one path."""
    return (path.replace("[", "[[]").replace("*", "[*]").replace("?", "[?]"),)


def _positions(operator: str) -> tuple[int, int]:
    return _POSITIONS.get(operator, (0, 1))


def _embedding_update(update: Update) -> Callable[..., Tensor]:
    down, up, scale, gain, _ = update

    def lora(result: Tensor, weight: Tensor, ids: Tensor, *options: Any) -> Tensor:
        hidden = aten.embedding(down.T, ids).to(up.dtype)
        total: Tensor = aten.add(result, aten.linear(hidden, up.T), alpha=scale)
        return (total if gain is None else total * gain).to(result.dtype)

    return lora


def _own_tokens(layer: Layer, rows: Rows) -> Iterator[Registration]:
    """The model's table is looked up as ever, and then the adapter's rows take their places."""
    (path, _, weight), (count, indices, values, _) = layer, rows
    if not len(indices):
        return
    slot_of_token = aten.full([count], -1).index_copy(0, indices, aten.arange(len(indices)))

    def known_tokens(base: Any, table: Tensor, ids: Tensor, *options: Any) -> Any:
        if len(table) != len(weight):
            return NotImplemented
        return base(table, ids.masked_fill((ids >= len(weight)) & (ids < count), 0), *options)

    def own_tokens(result: Tensor, table: Tensor, ids: Tensor, *options: Any) -> Tensor:
        slots = slot_of_token[ids]
        own = aten.embedding(values, slots.clamp(min=0)).to(result.dtype)
        rows: Tensor = aten.where((slots >= 0).unsqueeze(-1), own, result)
        return rows

    if count > len(weight):
        override = Override(EMBEDDING, "OverrideCPU", known_tokens, _exactly(path))
        override._is_recipe = True
        yield override._start_and_keep()
    yield LayerHook(layer, own_tokens)._start_and_keep()


def _own_outputs(operator: str, rows: Rows) -> Callable[..., Tensor]:
    """The model's matmul is batched as ever, and the adapter's rows give their own outputs."""
    count, indices, values, bias = rows
    input_position, _ = _positions(operator)

    def own_outputs(result: Tensor, *args: Any, **scales: Any) -> Tensor:
        outputs: Tensor = aten.constant_pad_nd(result, [0, count - result.shape[-1]])
        if len(indices):
            own = aten.linear(args[input_position].to(values.dtype), values, bias)
            outputs.index_copy_(-1, indices, own.to(result.dtype))
        return outputs

    return own_outputs
