"""The weights that an adapter saves whole, and the rows of them that it adds or trains.

The model's graph and the shapes of its weights stay as they are, so that the tenant is still
batched with others. Rows that a weight lacks, or that were trained alone, go to a hook.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pyinterp import _C, Program, Tensor
from pyinterp._program.ties import replaced_weights, tied_names, ties, untied
from pyinterp._tenants.own_weights import fitted
from pyinterp.recipes._adapter import EMBEDDING, aten
from pyinterp.recipes._layers import Layers, module_of

if TYPE_CHECKING:
    from pyinterp.recipes._adapter import Rows


class SavedWeights:
    """A model's weights as an adapter changes them, by the model's names.

    Refusals are ValueErrors. `layers` is None for a model written in Python.
    """

    def __init__(self, known: Mapping[str, Tensor], layers: Layers | None) -> None:
        self._known, self._layers = known, layers
        self._saved: dict[str, Tensor] = {}
        self._tokens: dict[str, tuple[Tensor, Tensor]] = {}  # the indices of rows, and their values
        self.output_sizes: dict[str, int] = {}  # `split` fills it. See Adapter.

    def tied_to(self, name: str) -> list[str]:
        """Its names, with this one."""
        return next((group for group in tied_names(self._known) if name in group), [name])

    def save(self, name: str, tensor: Tensor, what: str) -> None:
        self._saved[name] = fitted(tensor, self._known[name], what, any_length=True)

    def keep_tie(self, name: str) -> None:
        """Gives what is saved for `name` to the weights tied to it that have none of their own."""
        for other in self.tied_to(name):
            if name in self._saved:
                self._saved.setdefault(other, self._saved[name])
            if name in self._tokens:
                self._tokens.setdefault(other, self._tokens[name])

    def train_tokens(self, name: str, indices: list[int], values: Tensor) -> None:
        table = self._table(name)
        expected = [len(indices), *table.shape[1:]]
        if table.dim() != 2 or list(values.shape) != expected or len({*indices}) < len(indices):
            raise ValueError(
                f"has trained tokens of shape {list(values.shape)}; the model and "
                f"trainable_token_indices need {expected}, with no index given twice"
            )
        added = sum(index >= len(table) for index in indices)
        if max(indices) >= len(table) + added:
            raise ValueError(
                f"trains token {max(indices)}, but lacks some rows before it, since the model has "
                f"{len(table)}; save the adapter with save_embedding_layers=True"
            )
        self._tokens[name] = _C.tensor(indices), values.to(table.dtype)

    def shape(self, name: str) -> list[int]:
        shape = list(self._table(name).shape)
        if name in self._tokens:
            shape[0] = max(shape[0], int(self._tokens[name][0].max()) + 1)
        return shape

    def whole(self, name: str) -> Tensor:
        """The weight as PEFT's model has it."""
        table = self._table(name)
        if name not in self._tokens:
            return table
        indices, values = self._tokens[name]
        added = table.new_zeros([self.shape(name)[0] - len(table), *table.shape[1:]])
        padded: Tensor = aten.cat([_C.copy_of_weight(table), added])
        return padded.index_copy_(0, indices, values).freeze()

    def split(self) -> tuple[dict[str, Tensor], dict[str, Rows]]:
        """The weights that replace the model's, and the rows that hooks supply, by their names."""
        names = [*self._saved, *(name for name in self._tokens if name not in self._saved)]
        if self._layers is None:
            return {name: self.whole(name) for name in names}, {}
        resized = [name for name in names if self.shape(name) != list(self._known[name].shape)]
        rows = {
            name: self._rows(name, self._layers)
            for name in names
            if (name in resized or name in self._tokens)
            and name.endswith(".weight")
            and self._layers.uses(name)
        }
        biases = [f"{module_of(name)}.bias" for name in rows]
        for name in resized:
            if self._layers.uses(name) and not {*self.tied_to(name)} & {*rows, *biases}:
                fitted(self._saved[name], self._known[name], repr(name))
        replacements = {name: self._replacement(name) for name in self._saved}
        return {name: tensor for name, tensor in replacements.items() if tensor is not None}, rows

    def _table(self, name: str) -> Tensor:
        return self._saved.get(name, self._known[name])

    def _replacement(self, name: str) -> Tensor | None:
        """The saved rows that the model's weight has too, or None if it has the same values."""
        saved, old = self._saved[name], _C.copy_of_weight(self._known[name])
        if saved.shape == old.shape:
            return None if saved.equal(old) else saved
        common = min(len(saved), len(old))
        if saved[:common].equal(old[:common]):
            return None
        rows: Tensor = aten.cat([saved[:common], old[common:]])
        return rows.freeze()

    def _rows(self, name: str, layers: Layers) -> Rows:
        module, table = module_of(name), self._table(name)
        count, old_count = self.shape(name)[0], len(self._known[name])
        try:
            if table.dim() != 2 or layers.is_conv1d(module):
                raise ValueError(
                    f"has shape {list(table.shape)}; the model's has "
                    f"{list(self._known[name].shape)}"
                )
            if layers.operator_of(module) != EMBEDDING and count != old_count:
                self.output_sizes |= dict.fromkeys(layers.resized_with(module, old_count), count)
        except ValueError as error:
            raise ValueError(f"layer {module!r} {error}") from None
        trained = self._tokens[name][0].tolist() if name in self._tokens else []
        indices = _C.tensor(sorted({*trained, *range(old_count, count)}), _C.int64).freeze()
        bias = None
        if (bias_name := f"{module}.bias") in self._known:
            if len(self._table(bias_name)) != count:
                raise ValueError(f"layer {module!r} has {count} outputs, and no bias for as many")
            bias = self._table(bias_name)[indices].freeze()
        return count, indices, self._values(name, indices), bias

    def _values(self, name: str, indices: Tensor) -> Tensor:
        """Some rows of `whole(name)`, without making it."""
        table = self._table(name)
        trained, values = self._tokens.get(name, (indices[:0], table[:0]))
        rows = dict(zip(trained.tolist(), values, strict=True))
        chosen = [rows[index] if index in rows else table[index] for index in indices.tolist()]
        return (aten.stack(chosen) if chosen else table.new_empty([0, table.shape[1]])).freeze()


def with_saved_weights(
    program: Program, saved: dict[str, Tensor], cache: dict[Any, Any]
) -> Program:
    """PEFT saves a copy for the one module, which must leave the weights tied to it alone.

    Each of `saved` differs from the program's weight.
    """
    apart = frozenset(
        name
        for group in ties(program)
        if not all(name in saved and saved[name].equal(saved[group[0]]) for name in group)
        for name in group
        if name in saved
    )
    if not apart:
        return program.with_weights(saved)
    if apart not in cache:
        cache[apart] = untied(program, apart)
    graph: Program = cache[apart]
    return graph.with_weights(replaced_weights(program)).with_weights(saved)
