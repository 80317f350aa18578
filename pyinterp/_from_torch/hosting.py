"""PyTorch's own kernels, in the main interpreter, for the operators that the base lacks."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from .. import _C
from .._ops import ops
from ..library import Library
from ..utils._pytree import tree_leaves, tree_map

_libraries: dict[str, Library] = {}
_hosting = threading.Lock()
_drawing = threading.RLock()


def host_torch() -> list[str]:
    """Add to the base every operator that PyTorch has and the base lacks, and return their names.

    Their kernels are PyTorch's, and run in the main interpreter for every caller. Call it again
    after defining or importing more custom operators.
    """
    if not _C.is_main:
        raise RuntimeError(
            f'host_torch is for the main interpreter, not "{_C.interpreter_name()}": it changes '
            "the base, and PyTorch loads nowhere else"
        )
    try:
        import torch
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"host_torch needs PyTorch: {error}", name=error.name) from None
    with _hosting:
        missing = set(torch._C._dispatch_get_all_op_names()) - set(_C.operator_names())
        return [name for name in sorted(missing) if _host(torch, name)]


def _host(torch: Any, name: str) -> bool:
    namespace = name.partition("::")[0]
    if namespace == "prim":  # TorchScript's instructions, which no exported graph has.
        return False
    packet, _, overload = name.partition(".")
    if namespace not in _libraries:
        _libraries[namespace] = Library(namespace, "FRAGMENT", scope="process")
    library = _libraries[namespace]
    try:
        schema = torch._C._dispatch_find_schema_or_throw(packet, overload).schema()
        library.define(str(schema))
    except RuntimeError:
        # Some interpreter has defined it, or PyTorch has no valid definition of it.
        return False
    kernel = _TorchKernel(torch, name, schema)
    library.impl(name, kernel, "CompositeExplicitAutograd", allow_override=True)
    return True


class _TorchKernel:
    """Calls one of PyTorch's operators on our tensors' memory, and on copies of frozen ones."""

    def __init__(self, torch: Any, name: str, schema: Any) -> None:
        self.torch, self.name, self.schema = torch, name, schema

    @cached_property
    def op(self) -> Any:
        namespace, _, rest = self.name.partition("::")
        packet, _, overload = rest.partition(".")
        return getattr(getattr(getattr(self.torch.ops, namespace), packet), overload or "default")

    @cached_property
    def is_random(self) -> bool:
        return self.torch.Tag.nondeterministic_seeded in self.op.tags

    @cached_property
    def written(self) -> list[tuple[int, str]]:
        """The position and name of each argument that it writes to."""
        arguments = enumerate(self.schema.arguments)
        return [
            (i, each.name) for i, each in arguments if each.alias_info and each.alias_info.is_write
        ]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        targets = self._targets(args, kwargs)
        call = _Conversion(self.torch)
        their_args, their_kwargs = tree_map(call.to_torch, (args, kwargs))
        with self.torch.no_grad():
            if self.is_random:
                with _callers_random_numbers(self.torch):
                    result = self.op(*their_args, **their_kwargs)
            else:
                result = self.op(*their_args, **their_kwargs)
        for name, tensor in targets:
            if call.was_reshaped(tensor):
                raise RuntimeError(
                    f"{self.name}: a kernel of PyTorch's cannot change the shape or memory of its "
                    f"argument {name!r} in place"
                )
        return tree_map(call.from_torch, result)

    def _targets(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[tuple[str, _C.Tensor]]:
        """The tensors that it will write to. PyTorch cannot tell that one is frozen."""
        targets = []
        for position, name in self.written:
            value = args[position] if position < len(args) else kwargs.get(name)
            targets += [(name, each) for each in tree_leaves(value) if isinstance(each, _C.Tensor)]
        for name, tensor in targets:
            if tensor.is_frozen:
                raise RuntimeError(f"{self.name}: cannot write to {name!r}, which is frozen")
        return targets


@contextmanager
def _callers_random_numbers(torch: Any) -> Iterator[None]:
    """Seed PyTorch's one generator from the caller's own stream, and put it back afterwards."""
    seed = int(ops.aten.randint(1 << 62, ()))
    generator = torch.default_generator
    with _drawing:
        before = generator.get_state()
        try:
            generator.manual_seed(seed)
            yield
        finally:
            generator.set_state(before)


class _Conversion:
    """The values of one call, on their way to PyTorch and back."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.pairs: list[tuple[_C.Tensor, Any]] = []

    def to_torch(self, value: object) -> object:
        torch = self.torch
        if isinstance(value, _C.dtype | _C.layout | _C.memory_format):
            return getattr(torch, _short_name(value))
        if isinstance(value, _C.device):
            return torch.device(value.type)
        if not isinstance(value, _C.Tensor):
            return value
        if value.is_meta:
            dtype = self.to_torch(value.dtype)
            theirs = torch.empty_strided(value.shape, value.stride(), dtype=dtype, device="meta")
        else:
            # This copies a frozen tensor, which PyTorch would write to, whatever the schema says.
            theirs = torch.from_dlpack(value.__dlpack__(max_version=(1, 0)))
        self.pairs.append((value, theirs))
        return theirs

    def was_reshaped(self, tensor: _C.Tensor) -> bool:
        theirs = next(theirs for ours, theirs in self.pairs if ours is tensor)
        if tuple(theirs.shape) != tensor.shape:
            return True
        if tensor.is_meta or tensor.numel() == 0:
            return False
        steps = zip(tensor.shape, tensor.stride(), theirs.stride(), strict=True)
        moved = any(size > 1 and ours != other for size, ours, other in steps)
        return moved or theirs.data_ptr() != tensor.data_ptr()

    def from_torch(self, value: Any) -> object:
        torch = self.torch
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return self._constant(value)
        if isinstance(value, torch.device):
            return _C.device(value.type)
        if not isinstance(value, torch.Tensor):
            return value
        for ours, theirs in self.pairs:
            if value is theirs and not ours.is_frozen:
                return ours
        dtype = self._constant(value.dtype)
        self._constant(value.layout)
        if value.is_meta:
            shape = tuple(value.shape)
            return ops.aten.empty_strided(shape, value.stride(), dtype=dtype, device="meta")
        return self._tensor(value.detach().resolve_conj().resolve_neg())

    def _tensor(self, value: Any) -> object:
        for ours, theirs in self.pairs:
            if not self.torch._C._is_alias_of(value, theirs):
                continue
            if ours.is_frozen:  # It is a view of the copy, and must refuse writes as ours would.
                return _C.from_dlpack(value).freeze()
            if value.dtype == theirs.dtype:
                offset = ours.storage_offset() + value.storage_offset() - theirs.storage_offset()
                return ops.aten.as_strided(ours, tuple(value.shape), value.stride(), offset)
        return _C.from_dlpack(value)

    @staticmethod
    def _constant(value: object) -> object:
        found = getattr(_C, _short_name(value), None)
        if found is None:
            raise NotImplementedError(f"its result needs {value}, which pyinterp does not have")
        return found


def _short_name(constant: object) -> str:
    return str(constant).rpartition(".")[2]
