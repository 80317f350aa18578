"""A model's inputs and outputs by name, and the way from named inputs to its arguments.

Files and HTTP carry a flat set of named tensors, while a model may take lists, dicts and numbers.
A value inside an argument is named as Python would index it: `past[0]`, `batch['mask']`.
"""

import ast
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyinterp
from pyinterp import Program, Tensor
from pyinterp._errors import UsageError
from pyinterp._interpreters.foreign import from_foreign
from pyinterp._program.description import MAX_NESTING, input_name, leaves, map_leaves

_NUMBER_DTYPES = {bool: pyinterp.bool, int: pyinterp.int64, float: pyinterp.float64}


@dataclass(frozen=True)
class TensorSpec:
    """A declared input or output. A size is fixed, named (equal wherever it appears), or -1."""

    dtype: pyinterp.dtype
    shape: tuple[int | str, ...]


class Signature:
    """That of a model written in Python, which need not declare anything."""

    def __init__(
        self,
        inputs: Mapping[str, TensorSpec],
        outputs: Mapping[str, TensorSpec],
        required: Collection[str],
        accepted: Collection[str] | None,
    ) -> None:
        """`accepted` is None if the model takes any name."""
        self.inputs, self.outputs = inputs, outputs
        self._required, self._accepted = required, accepted

    def arguments(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The model's keyword arguments. Raises UsageError unless the inputs are what it takes."""
        arguments = _nested({name: taken(name, value) for name, value in inputs.items()})
        self._check_names(arguments)
        self._check_tensors({input_name(path): value for path, value in leaves(arguments)})
        return arguments

    def _check_names(self, given: Collection[str]) -> None:
        for name in given:
            if self._accepted is not None and name not in self._accepted:
                takes = ", ".join(self._accepted) or "none"
                raise UsageError(f"unknown input {name!r:.80}; the model takes {takes}")
        for name in self._required:
            if name not in given:
                raise UsageError(f"input {name!r} is missing")

    def _check_tensors(self, flat: Mapping[str, Any], skip: Collection[str] = ()) -> None:
        sizes: dict[str, int] = {}
        for name, spec in self.inputs.items():
            if name in flat and name not in skip:
                _check_tensor(name, flat[name], spec, sizes)
            elif name not in flat and (name in self._required or "[" in name):
                raise UsageError(f"input {name!r} is missing, or is not one tensor")


class ProgramSignature(Signature):
    """That of a program. A number that it takes or gives is a tensor of no dimensions."""

    def __init__(self, program: Program) -> None:
        ports = program._part("inputs")
        inputs = _specs(ports)
        super().__init__(inputs, _specs(program._part("outputs")), inputs, inputs)
        self._parameters: dict[str, Any] = program._part("parameters")
        self._names: dict[bytes, str] = {port["value"]: port["name"] for port in ports}
        self._numbers = {port["name"] for port in ports if port["dtype"] is None}

    def arguments(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        flat: dict[str, Any] = {}
        for name, value in inputs.items():
            if name in self._parameters:
                found = list(self._flatten(name, self._parameters[name], value))
            else:
                found = [(name, value)]
            for leaf, item in found:
                if leaf in flat:
                    raise UsageError(f"input {leaf!r} is given twice")
                flat[leaf] = taken(leaf, item)
        self._check_names(flat)
        self._check_tensors(flat, skip=self._numbers)
        for name in self._numbers:
            flat[name] = _number(name, flat[name], self.inputs[name].dtype)

        def fill(leaf: Any) -> Any:
            return flat[self._names[leaf]] if isinstance(leaf, bytes) else leaf

        return {name: map_leaves(fill, tree) for name, tree in self._parameters.items()}

    def _flatten(self, name: str, tree: Any, value: Any) -> Iterator[tuple[str, Any]]:
        """The named inputs in `value`, which must have the form of `tree`."""
        if isinstance(tree, bytes):
            yield self._names[tree], value
        elif isinstance(tree, dict):
            fields = _fields(value)
            if fields is None or any(key not in tree for key in fields):
                raise UsageError(f"input {name!r} must be a dict with the keys {list(tree)}")
            for key, item in fields.items():
                yield from self._flatten(f"{name}[{key!r}]", tree[key], item)
        elif isinstance(tree, list | tuple):
            if not isinstance(value, list | tuple) or len(value) != len(tree):
                raise UsageError(f"input {name!r} must be a list or tuple of {len(tree)}")
            for index, item in enumerate(value):
                yield from self._flatten(f"{name}[{index}]", tree[index], item)
        elif not isinstance(value, str | int | float | None) or value != tree:
            raise UsageError(f"input {name!r} was fixed at {tree!r} by the export; leave it out")


def _specs(ports: list[dict[str, Any]]) -> dict[str, TensorSpec]:
    specs = {}
    for port in ports:
        number = port["example"] if isinstance(port["value"], bytes) else port["value"]
        if port["dtype"] is not None:
            specs[port["name"]] = TensorSpec(port["dtype"], tuple(port["shape"]))
        elif port["value"] is not None:
            specs[port["name"]] = TensorSpec(_NUMBER_DTYPES.get(type(number), pyinterp.int64), ())
    return specs


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {name: item for name, item in fields.items() if item is not None}
    return None


def taken(name: str, value: Any) -> Any:
    """`value` with other libraries' arrays as tensors over the same memory."""
    if type(value) in (list, tuple, pyinterp.Size):
        return type(value)(taken(name, item) for item in value)
    if type(value) is dict:
        return {key: taken(name, item) for key, item in value.items()}
    if isinstance(value, Tensor):
        return value
    try:
        converted = from_foreign(value)
    except (TypeError, BufferError) as error:
        raise UsageError(f"input {name!r}: {error}") from None
    return value if converted is None else converted


def _number(name: str, value: Any, dtype: pyinterp.dtype) -> Any:
    if isinstance(value, Tensor) and value.numel() == 1:
        value = value.item()
    kind = next(kind for kind, its_dtype in _NUMBER_DTYPES.items() if its_dtype == dtype)
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is kind:
        return value
    got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.80}"
    raise UsageError(f"input {name!r} must be one {kind.__name__}; got {got}")


def _check_tensor(name: str, tensor: object, spec: TensorSpec, sizes: dict[str, int]) -> None:
    if not isinstance(tensor, Tensor):
        raise UsageError(
            f"input {name!r} must be a tensor or an array; got {type(tensor).__name__}"
        )
    if tensor.dtype != spec.dtype:
        expected, got = (str(dtype).rpartition(".")[2] for dtype in (spec.dtype, tensor.dtype))
        raise UsageError(f"input {name!r} has dtype {got}; the model takes {expected}")
    shape = list(tensor.shape)

    def wrong(more: str = "") -> UsageError:
        takes = ", ".join(map(str, spec.shape))
        return UsageError(f"input {name!r} has shape {shape}; the model takes [{takes}]{more}")

    if len(shape) != len(spec.shape):
        raise wrong()
    for size, declared in zip(shape, spec.shape, strict=True):
        if isinstance(declared, int):
            if declared not in (size, -1):
                raise wrong()
        elif sizes.setdefault(declared, size) != size:
            raise wrong(f", and {declared} is {sizes[declared]} elsewhere")


def path_of(name: str) -> tuple[Any, ...]:
    """("past", 0) for `past[0]`. A name of any other form is a path of one."""
    if not name.endswith("]") or name.count("[") > MAX_NESTING - 1 or len(name) > 1000:
        return (name,)
    try:
        node = ast.parse(name, mode="eval").body
    except SyntaxError, ValueError, RecursionError:
        return (name,)
    keys: list[Any] = []
    while isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        keys.insert(0, node.slice.value)
        node = node.value
    return (node.id, *keys) if isinstance(node, ast.Name) else (name,)


class _Branch(dict[Any, Any]):
    """A container that `_nested` made, as opposed to a dict that the caller gave."""


def _nested(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Gather `past[0]` and `past[1]` into the list `past`."""
    root = _Branch()
    for name, value in inputs.items():
        *parents, last = path_of(name)
        branch: Any = root
        for key in parents:
            if isinstance(branch, _Branch):
                branch = branch.setdefault(key, _Branch())
        if not isinstance(branch, _Branch) or last in branch:
            raise UsageError(f"input {name!r:.80} overlaps another input")
        branch[last] = value
    return {name: _finished(name, value) for name, value in root.items()}


def _finished(name: str, value: Any) -> Any:
    if not isinstance(value, _Branch):
        return value
    items = {key: _finished(f"{name}[{key!r}]", item) for key, item in value.items()}
    if not all(type(key) is int for key in items):
        return items
    for index in range(len(items)):
        if index not in items:
            raise UsageError(f"input '{name}[{index}]' is missing")
    return [items[index] for index in range(len(items))]
