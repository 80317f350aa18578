"""A model as the commands see it: loaded once in the main interpreter, and run by many tenants."""

import inspect
import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyinterp
from pyinterp import Tensor
from pyinterp._interpreters import pickling
from pyinterp._tenants import tenant_side
from pyinterp._tensor.arrays import dtype_name

_module_numbers = itertools.count()


class UsageError(Exception):
    """A mistake in the user's arguments or files, which its message explains with no traceback."""


@dataclass(frozen=True)
class Source:
    """A user's Python file, read once so that every interpreter runs the same text."""

    module: str
    path: str
    text: bytes

    @classmethod
    def read(cls, module: str, path: Path) -> Source:
        return cls(module, str(path.absolute()), path.read_bytes())


@dataclass(frozen=True)
class TensorSpec:
    """A declared input or output. A size is fixed, named (equal wherever it appears), or -1."""

    dtype: pyinterp.dtype
    shape: tuple[int | str, ...]


@dataclass(frozen=True, eq=False)
class Model:
    source: Source | None  # None for an exported program
    loaded: Any  # what load() returned, or the Program
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    required: Collection[str]
    accepted: Collection[str] | None  # None if forward takes any name

    def check(self, inputs: Mapping[str, Tensor]) -> None:
        """Raise UsageError unless the inputs are what the model declares."""
        if self.accepted is not None:
            for name in inputs:
                if name not in self.accepted:
                    takes = ", ".join(self.accepted) or "none"
                    raise UsageError(f"unknown input {name!r:.80}; the model takes {takes}")
        for name in self.required:
            if name not in inputs:
                raise UsageError(f"input {name!r} is missing")
        sizes: dict[str, int] = {}
        for name, spec in self.inputs.items():
            if name in inputs:
                _check_tensor(name, inputs[name], spec, sizes)


def _check_tensor(name: str, tensor: Tensor, spec: TensorSpec, sizes: dict[str, int]) -> None:
    if tensor.dtype != spec.dtype:
        expected, got = dtype_name(spec.dtype), dtype_name(tensor.dtype)
        raise UsageError(f"input {name!r} has dtype {got}; the model takes {expected}")
    shape = list(tensor.shape)
    wrong = f"input {name!r} has shape {shape}; the model takes [{', '.join(map(str, spec.shape))}]"
    if len(shape) != len(spec.shape):
        raise UsageError(wrong)
    for size, declared in zip(shape, spec.shape, strict=True):
        if isinstance(declared, int):
            if declared not in (size, -1):
                raise UsageError(wrong)
        elif sizes.setdefault(declared, size) != size:
            raise UsageError(f"{wrong}, and {declared} is {sizes[declared]} elsewhere")


def load_model(path: Path) -> Model:
    if path.suffix.lower() == ".py":
        return _load_python(path)
    if path.suffix.lower() == ".pt2":
        return _load_exported(path)
    raise UsageError(f"{path}: a model is a .py file, or a .pt2 file from torch.export.save")


def _load_exported(path: Path) -> Model:
    try:
        program = pyinterp.load_program(path)
    except (ValueError, RuntimeError) as error:
        raise UsageError(str(error)) from None
    inputs, outputs = (
        {v.name: TensorSpec(v.dtype, tuple(v.shape)) for v in values if v.dtype is not None}
        for values in (program.inputs, program.outputs)
    )
    return Model(None, program, inputs, outputs, required=list(inputs), accepted=list(inputs))


def _load_python(path: Path) -> Model:
    source = Source.read(f"__model_{next(_module_numbers)}__", path)
    names = vars(tenant_side.run_module(source.module, source.path, source.text))
    for name, form in (("load", "load()"), ("forward", "forward(weights, **inputs)")):
        if not callable(names.get(name)):
            raise UsageError(f"{path}: a model file must define {form}")
    inputs, outputs = (_declared(path, name, names.get(name, {})) for name in ("INPUTS", "OUTPUTS"))
    parameters = list(inspect.signature(names["forward"]).parameters.values())[1:]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    optional = {p.name for p in named if p.default is not p.empty}
    accepted = dict.fromkeys([*inputs, *(p.name for p in named)])
    return Model(
        source,
        _frozen(names["load"]()),
        inputs,
        outputs,
        required=[name for name in accepted if name not in optional],
        accepted=None if takes_any and not inputs else accepted,
    )


def _declared(path: Path, variable: str, table: Any) -> dict[str, TensorSpec]:
    form = '{"x": (pyinterp.float32, ["batch", 3])}'
    specs = {}
    items: Iterable[Any] = table.items() if isinstance(table, dict) else [table]
    for item in items:
        match item:
            case (str(name), (pyinterp.dtype() as dtype, [*shape])) if all(
                isinstance(size, int | str) for size in shape
            ):
                specs[name] = TensorSpec(dtype, tuple(shape))
            case _:
                raise UsageError(f"{path}: {variable} must look like {form}; it has {item!r}")
    return specs


def _frozen(loaded: object) -> object:
    """Freeze what load() returned: a tenant that wrote to it would change the others' results."""
    frozen: dict[object, Tensor] = {}

    def freeze(item: object) -> object:
        if not isinstance(item, Tensor):
            return item
        view = (item.data_ptr(), item.dtype, item.shape, item.stride())
        if view not in frozen:  # Freezing may copy, and tied weights must stay one tensor.
            frozen[view] = item.freeze()
        return frozen[view]

    # The pickler that carries objects to a tenant finds every tensor that would be shared.
    return pickling.loads(tuple(map(freeze, pickling.dumps(loaded))))
