"""Reading a LoRA adapter as PEFT saves it, and finding its layers in a model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyinterp
from pyinterp import _C, Program, Tensor
from pyinterp._errors import UsageError
from pyinterp._tenants.own_weights import named_weights
from pyinterp._tenants.renaming import model_names
from pyinterp.recipes._adapter import EMBEDDING
from pyinterp.recipes._layers import Layers, module_of
from pyinterp.recipes._peft_config import CONFIG as CONFIG
from pyinterp.recipes._peft_config import WEIGHTS, Config
from pyinterp.recipes._saved_weights import SavedWeights, with_saved_weights

if TYPE_CHECKING:
    from pyinterp.recipes._adapter import Adapter, Update

_LINEAR_FACTORS = "lora_A.weight", "lora_B.weight"
_EMBEDDING_FACTORS = "lora_embedding_A", "lora_embedding_B"
_BIAS, _MAGNITUDE = "lora_B.bias", "lora_magnitude_vector"
_TOKENS = ".token_adapter.trainable_tokens_delta"
# What PEFT puts between a module's path and its own weights, when it wraps the module.
_WRAPPERS = re.compile(r"\.(token_adapter|base_layer|modules_to_save)(?=\.)")


def read_adapter(
    folder: str | os.PathLike[str],
    program: Program | None,
    weights: Any,
    cache: dict[Any, Any] | None = None,
) -> Adapter:
    """`weights` are the model's, and `program` is None for a model written in Python.

    `cache` keeps what all of a model's adapters can use: what its layers call, and the graphs that
    had to be made to untie weights.
    """
    folder = Path(folder)
    cache = {} if cache is None else cache
    with _refusals(""):
        config = Config(folder)
        tensors = pyinterp.load_weights(folder / WEIGHTS)
    what = str(folder / WEIGHTS)
    known = program.weights if program else named_weights(weights, what)
    with _refusals(f"{what}: "):
        file = _File(tensors)
    names = model_names(file.weight_names(), known, what, program)
    if program and Layers not in cache:
        cache[Layers] = Layers(program)
    with _refusals(f"{what}: "):
        adapter = _Reader(file, config, names, known, cache[Layers] if program else None).adapter()
    if program and adapter["weights"]:
        with _refusals(f"{what}: its saved weights cannot be applied: "):
            adapter["program"] = with_saved_weights(program, adapter["weights"], cache)
    return adapter


@contextmanager
def _refusals(prefix: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{prefix}{error}") from None


class _File:
    """An adapter's tensors, sorted by kind, under the names that they have in PEFT's model."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.factors: dict[str, dict[str, Tensor]] = {}  # by layer and part
        self.tokens: dict[str, Tensor] = {}  # by layer
        self.saved: dict[str, Tensor] = {}  # the weights that are saved whole
        self.copies: set[str] = set()  # those of them that belong to a copy of the model's module
        for key, tensor in tensors.items():
            name = key.removeprefix("base_model.model.")
            path, found, part = name.rpartition(".lora_")
            if found:
                part = f"lora_{part}".replace(f"{_MAGNITUDE}.weight", _MAGNITUDE)
                if part not in (*_LINEAR_FACTORS, *_EMBEDDING_FACTORS, _BIAS, _MAGNITUDE):
                    raise ValueError(f"{part} is not supported; it has {key!r}")
                self.factors.setdefault(_WRAPPERS.sub("", f"{path}.")[:-1], {})[part] = tensor
            elif name.endswith(_TOKENS):
                self.tokens[name.removesuffix(_TOKENS)] = tensor
            # These two are the module and its rows as they were before training.
            elif not re.search(r"\.(original_module\.|trainable_tokens_original)", name):
                self.saved[plain := _WRAPPERS.sub("", name)] = tensor
                if ".base_layer." not in name:
                    self.copies.add(plain)
        if not self.weight_names():
            raise ValueError("it has no tensors")

    def weight_names(self) -> list[str]:
        return [*(f"{path}.weight" for path in (*self.factors, *self.tokens)), *self.saved]


class _Reader:
    def __init__(
        self,
        file: _File,
        config: Config,
        names: Mapping[str, str],
        known: Mapping[str, Tensor],
        layers: Layers | None,
    ) -> None:
        self._file, self._config, self._names = file, config, names
        self._known, self._layers = known, layers
        self._weights = SavedWeights(known, layers)

    def adapter(self) -> Adapter:
        self._read_saved_weights()
        replaced, rows = self._weights.split()
        weights = {**self._known, **replaced}
        adapter: Adapter = {
            "updates": [],
            "rows": [],
            "weights": replaced,
            "program": None,
            "vocab_size": None,
            "output_sizes": self._weights.output_sizes,
        }
        for name, own in rows.items():
            assert self._layers
            operator = self._layers.operator_of(module_of(name))
            adapter["rows"].append(((module_of(name), operator, weights[name]), own))
            if operator == EMBEDDING and own[0] != len(weights[name]):
                adapter["vocab_size"] = own[0]
        for path, parts in self._file.factors.items():
            name = self._names[f"{path}.weight"]
            # An export keeps the weights of a part that it never runs, such as BERT's pooler.
            if self._layers is None or self._layers.uses(name):
                with _refusals(f"layer {path!r} "):
                    operator, update = self._update(path, name, parts)
                adapter["updates"].append(((module_of(name), operator, weights[name]), update))
        return adapter

    def _read_saved_weights(self) -> None:
        file, weights = self._file, self._weights
        for theirs, tensor in file.saved.items():
            weights.save(self._names[theirs], tensor, repr(theirs))
        # Unlike a module that PEFT copied, one that it wrapped still has the model's own parameter.
        for theirs in file.saved:
            if theirs not in file.copies:
                weights.keep_tie(self._names[theirs])
        for path, values in file.tokens.items():
            with _refusals(f"layer {path!r} "):
                indices = self._config.token_indices(path)
                weights.train_tokens(self._names[f"{path}.weight"], indices, values)
        for path in file.tokens:
            name = self._names[f"{path}.weight"]
            if self._is_embedding(name):
                weights.keep_tie(name)

    def _is_embedding(self, name: str) -> bool:
        if self._layers:
            return self._layers.is_embedding(module_of(name))
        return self._weights.tied_to(name)[0] == name  # A model has it before its head.

    def _update(self, path: str, name: str, parts: Mapping[str, Tensor]) -> tuple[str, Update]:
        is_embedding = any(part in parts for part in _EMBEDDING_FACTORS)
        self._check_parts(path, name, parts, is_embedding)
        down, up = (
            parts[part] for part in (_EMBEDDING_FACTORS if is_embedding else _LINEAR_FACTORS)
        )
        shape = self._weights.shape(name)
        if len(shape) != 2 or down.dim() != 2 or up.dim() != 2:
            raise ValueError("is not supported: it is no Linear, Embedding or GPT-2's Conv1D")
        operator, transposed = self._operator(module_of(name), is_embedding)
        outputs, inputs = reversed(shape) if transposed else shape
        rank = self._config.rank(path)
        vectors = [parts[part] for part in (_BIAS, _MAGNITUDE) if part in parts]
        shapes = [list(part.shape) for part in (down, up, *vectors)]
        expected = [[rank, inputs], [outputs, rank]] + [[outputs]] * len(vectors)
        if shapes != expected or rank < 1:
            raise ValueError(
                f"has factors of shapes {shapes}; the model and its rank need {expected}"
            )

        # PEFT computes the update in float32, whatever the model's and the file's dtypes.
        is_double = self._known[name].dtype == pyinterp.float64
        dtype = pyinterp.float64 if is_double else pyinterp.float32
        scale = self._config.scale(path)
        gain, shift = None, parts[_BIAS].to(dtype) * scale if _BIAS in parts else None
        if _MAGNITUDE in parts:
            weight = _C.copy_of_weight(self._weights.whole(name)).to(dtype)
            # Of copies that are not frozen, so that the caller's precision does not apply.
            change = up.to(dtype, copy=True) @ down.to(dtype, copy=True)
            norms = change.mul_(scale).add_(weight.T if transposed else weight).norm(dim=1)
            gain = (parts[_MAGNITUDE].to(dtype) / norms).freeze()
            shift = self._shift_with_gain(module_of(name), operator, gain, shift)
        is_narrow = down.dtype == up.dtype and down.dtype in (pyinterp.bfloat16, pyinterp.float16)
        if is_double or not is_narrow:
            down, up = down.to(dtype).freeze(), up.to(dtype)
        up = (up.to(dtype) if is_embedding else up).T.contiguous().freeze()
        return operator, (down, up, scale, gain, None if shift is None else shift.freeze())

    def _check_parts(
        self, path: str, name: str, parts: Mapping[str, Tensor], is_embedding: bool
    ) -> None:
        """PEFT builds a layer from the config, and passes over tensors that it has no place for."""
        config = self._config
        expected = [*(_EMBEDDING_FACTORS if is_embedding else _LINEAR_FACTORS)]
        for part, option in ((_BIAS, "lora_bias"), (_MAGNITUDE, "use_dora")):
            if config.is_on(option):
                expected.append(part)
            elif part in parts:
                raise ValueError(f"has {part}, but {option} is not set in {CONFIG}")
        for part in expected:
            if part not in parts:
                raise ValueError(f"has no {part}")
        if len(parts) > len(expected):
            raise ValueError("has the factors of both a Linear and an Embedding")
        cause = config.option_that_leaves_out(path)
        if cause and not (config.is_on("ensure_weight_tying") and self._weights.tied_to(name)[1:]):
            raise ValueError(f"has factors, but {cause} in {CONFIG} leaves it out")

    def _operator(self, module: str, is_embedding: bool) -> tuple[str, bool]:
        """The layer's operator, and whether its weight is (inputs, outputs)."""
        if self._layers is None:
            if is_embedding:
                return EMBEDDING, True
            transposed = self._config.is_on("fan_in_fan_out")
            return "aten::addmm" if transposed else "aten::linear", transposed
        operator = self._layers.operator_of(module)
        if is_embedding != (operator == EMBEDDING):
            raise ValueError(f"has the factors of another kind of layer: it calls {operator}")
        return operator, is_embedding or self._layers.is_conv1d(module)

    def _shift_with_gain(
        self, module: str, operator: str, gain: Tensor, shift: Tensor | None
    ) -> Tensor | None:
        """DoRA's gain applies to the bias of the factors, and not to the layer's own."""
        shift = None if shift is None else shift * gain
        if f"{module}.bias" not in self._known or operator not in ("aten::linear", "aten::addmm"):
            return shift
        restored = self._weights.whole(f"{module}.bias").to(gain.dtype) * (1 - gain)
        return restored if shift is None else shift + restored
