"""A decoder's KV cache as buffers of a fixed size, which a graph writes in place."""

from typing import Any

import torch
import transformers
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer

from .plan import random_tokens

ONLY_KV = "and only a model whose state is just keys and values can generate"


class WholeLayer(transformers.StaticLayer):  # type: ignore[misc]
    """Attention gets the whole buffers and a mask. The loader narrows it to what is filled."""

    # For each of its tensors, the name that transformers' own export gives the buffer.
    BUFFERS = (
        ("keys", "key_cache"),
        ("values", "value_cache"),
        ("cumulative_length", "cumulative_length"),
    )

    def __init__(self, like: Any, max_length: int) -> None:
        super().__init__(max_length)
        self.keys, self.values = _buffers(like, max_length)
        self.device, self.is_initialized = like.keys.device, True

    def start_at(self, positions: Any) -> None:
        self.cumulative_length.copy_(positions[0])


class FilledLayer(DynamicLayer):  # type: ignore[misc]
    """Attention gets only the filled positions, as it does from the model's own cache."""

    BUFFERS = WholeLayer.BUFFERS[:2]

    def __init__(self, like: Any, max_length: int) -> None:
        super().__init__()
        self.keys, self.values = _buffers(like, max_length)
        self.device, self.is_initialized = like.keys.device, True

    def start_at(self, positions: Any, start: int) -> None:
        self._positions, self._length = positions, start

    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        self._length += keys.shape[2]
        return (
            self.keys.index_copy_(2, self._positions, keys).narrow(2, 0, self._length),
            self.values.index_copy_(2, self._positions, values).narrow(2, 0, self._length),
        )

    def get_seq_length(self) -> int:
        return self._length


class BufferCache:
    """Registers the buffers in `model`. A sliding window is left to the mask."""

    def __init__(self, model: Any, like: list[Any], max_length: int, *, whole: bool) -> None:
        self._model, self._max_length, self._whole = model, max_length, whole
        kind = WholeLayer if whole else FilledLayer
        layers = [kind(layer, max_length) if layer.keys is not None else layer for layer in like]
        self._cache = transformers.Cache(layers=layers)
        self._layers: list[Any] = [layer for layer in layers if isinstance(layer, kind)]
        self.buffers = {
            f"{name}_{layers.index(layer)}": (layer, attribute)
            for layer in self._layers
            for attribute, name in kind.BUFFERS
        }
        for index in range(len(layers)):  # An earlier attempt's.
            model._buffers.pop(f"cumulative_length_{index}", None)
        for name, (layer, attribute) in self.buffers.items():
            model.register_buffer(name, getattr(layer, attribute), persistent=False)

    def at(self, positions: Any) -> Any:
        """The cache for a call whose tokens go to `positions`."""
        # Export swaps the buffers for stand-ins, and the cache must write to those.
        for name, (layer, attribute) in self.buffers.items():
            setattr(layer, attribute, getattr(self._model, name))
        if self._whole:
            for layer in self._layers:
                layer.start_at(positions)
            return self._cache
        start = positions[0].item()
        torch._check(start >= 0)
        torch._check(start + positions.shape[0] <= self._max_length)
        for layer in self._layers:
            layer.start_at(positions, start)
        return self._cache


def only_attention_reads(exported: Any) -> bool:
    """Whether the cache goes to SDPA as it is, or with repeated heads: the loader narrows those."""
    aten = torch.ops.aten
    writes = exported.graph.find_nodes(op="call_function", target=aten.index_copy_.default)
    pending = [user for node in writes if node.args[0].op == "placeholder" for user in node.users]
    if not pending:
        return False
    while pending:
        node = pending.pop()
        if node.target in (aten.unsqueeze.default, aten.expand.default, aten.reshape.default):
            pending += node.users
        elif node.target is not aten.scaled_dot_product_attention.default:
            return False
    return True


def own_layers(model: Any) -> list[Any]:
    """The layers of the cache that the model makes for itself, which show their shapes."""
    outputs = model(input_ids=random_tokens(model, 1, 2), use_cache=True)
    caches = [each for each in outputs.values() if isinstance(each, transformers.Cache)]
    if not caches:
        raise ValueError(
            f"{type(model).__name__} keeps no KV cache between tokens, and only a model with one "
            "can generate"
        )
    cache = getattr(caches[0], "self_attention_cache", caches[0])
    if type(cache) is not transformers.DynamicCache:
        raise ValueError(f"the model keeps a {type(cache).__name__}, {ONLY_KV}")
    layers: list[Any] = cache.layers
    for index, layer in enumerate(layers):
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer, DummyLayer):
            raise ValueError(f"layer {index} keeps a {type(layer).__name__}, {ONLY_KV}")
    return layers


def _buffers(like: Any, max_length: int) -> list[Any]:
    """Tracing reads only their shapes, so their memory is never touched."""
    return [x.new_empty(1, x.shape[1], max_length, x.shape[3]) for x in (like.keys, like.values)]
