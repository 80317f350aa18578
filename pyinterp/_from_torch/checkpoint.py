"""Lets PyTorch compute in float32 while the weights stay in the checkpoint's 16 bits.

A model that transformers loads in float32 takes twice its checkpoint. So inside a `Checkpoint`
block each weight that it would widen gets a placeholder: a float32 tensor whose memory is never
touched. The model, its buffers and its graph are those of an ordinary float32 load. An operator
that reads a placeholder gets the real values, widened for that one call.
"""

import os
from contextlib import ExitStack
from typing import Any, Self
from unittest import mock
from weakref import WeakKeyDictionary

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import PreTrainedModel, core_model_loading

NARROW = (torch.bfloat16, torch.float16)
BLOCK_VALUES = 1 << 21
aten = torch.ops.aten
# These only move values, as transformers does to join or split a checkpoint's weights.
REARRANGING = (aten.cat.default, aten.stack.default, aten.clone.default)


class Checkpoint(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._values: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # by placeholder's storage
        self._patches = ExitStack()
        self.missing: dict[str, Any] = {}  # The weights that transformers had to make up.

    def __enter__(self) -> Self:
        load = PreTrainedModel.from_pretrained.__func__

        def from_pretrained(*args: Any, output_loading_info: bool = False, **kwargs: Any) -> Any:
            model, info = load(*args, output_loading_info=True, **kwargs)
            weights = model.state_dict(keep_vars=True)
            self.missing |= {name: weights[name] for name in info["missing_keys"]}
            return (model, info) if output_loading_info else model

        for patch in (
            mock.patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),  # A mode is for one thread.
            mock.patch.object(core_model_loading, "_materialize_copy", self._load),
            mock.patch.object(PreTrainedModel, "from_pretrained", classmethod(from_pretrained)),
        ):
            self._patches.enter_context(patch)
        super().__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._patches.close()

    def stored(self, tensor: Any) -> Any:
        """The checkpoint's values for a placeholder or a view of one. Any other is its own."""
        if not self._is_placeholder(tensor):
            return tensor
        values = self._values[tensor.untyped_storage()]
        start = values.storage_offset() + tensor.storage_offset()
        return values.as_strided(tensor.shape, tensor.stride(), start)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        placeholders = [x for x in tensors if self._is_placeholder(x)]
        if func.is_view or not placeholders:
            return func(*args, **kwargs)
        if func in REARRANGING and len(placeholders) == len(tensors):
            moved = func(*tree_map_only(torch.Tensor, self.stored, args), **kwargs)
            return self._widened_later(moved)
        if func is aten.embedding.default:  # Only the rows that it looks up.
            return func(self.stored(args[0]), *args[1:], **kwargs).float()
        if func is aten.mm.default:  # In blocks, or the head alone could take gigabytes.
            rows, weight = self._widened(args[0]), args[1]
            blocks = weight.split(max(1, BLOCK_VALUES // max(1, len(weight))), dim=1)
            return torch.cat([rows @ self._widened(block) for block in blocks], dim=1)
        if func._schema.is_mutable:  # Once written to, it must hold its own values.
            for tensor in placeholders:
                self._fill(tensor)
        args, kwargs = tree_map_only(torch.Tensor, self._widened, (args, kwargs))
        return func(*args, **kwargs)

    def _load(self, source: Any, device: Any = None, dtype: Any = None) -> Any:
        tensor = source[...]
        if dtype == torch.float32 and tensor.dtype in NARROW:
            return self._widened_later(tensor)
        return tensor.to(device=device, dtype=dtype)

    def _widened_later(self, values: Any) -> Any:
        if values.dtype not in NARROW:
            return values
        placeholder = torch.empty(values.shape, dtype=torch.float32, device="cpu")
        self._values[placeholder.untyped_storage()] = values.contiguous()
        return placeholder

    def _is_placeholder(self, tensor: Any) -> bool:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_sparse
        return is_plain and tensor.untyped_storage() in self._values

    def _widened(self, tensor: Any) -> Any:
        return self.stored(tensor).float() if self._is_placeholder(tensor) else tensor

    def _fill(self, tensor: Any) -> None:
        values = self._values.pop(tensor.untyped_storage(), None)
        if values is not None:
            tensor.detach().as_strided(values.shape, values.stride(), 0).copy_(values)
