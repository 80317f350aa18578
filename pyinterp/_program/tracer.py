"""Records the operator calls of a Python function as a description."""

from __future__ import annotations

import pyinterp
from pyinterp import _C, Tensor
from pyinterp._dispatch.modules import current_module, module_stack

from .description import (
    Names,
    input_name,
    leaves,
    map_leaves,
    output_name,
    size_check,
    weight_reference,
)
from .module_calls import ModuleCalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from . import Program
    from .description import Node, Port

# With these out of the way, a mode sees a composite whole. The program then makes the same calls
# as the function, so it runs an override of `linear` wherever the function would.
AUTOGRAD_KEYS = ("AutogradCPU", "AutogradMeta", "AutogradPrivateUse1")


class Recorder(pyinterp.TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names = Names()
        self.nodes: list[Node] = []
        self.weights: dict[str, Tensor] = {}
        self.modules = ModuleCalls()
        # A program does not belong to the modules that its tracing happened in.
        outside = module_stack()
        self._outer_depth = len(outside)
        self._outer_path = outside[-1][0] if outside else ""
        # Each tensor is kept, so that no later one can take its identity.
        self._known: dict[int, tuple[Tensor, bytes]] = {}
        # The storages whose contents may be different in the next run.
        self.varying: set[int] = set()

    def _before_read(self, tensor: Tensor) -> None:
        """Called for `tolist()`, buffers and DLPack, which reach no operator."""
        if _storage(tensor) in self.varying:
            raise _leak("tolist(), numpy() or a buffer")

    def define(self, tensor: Tensor, name: str) -> bytes:
        reference = self.names.new(name)
        self._known[_C.tensor_identity(tensor)] = tensor, reference
        return reference

    def refer(self, value: Any) -> Any:
        if isinstance(value, bytes):
            raise TypeError("a program cannot hold bytes")
        if isinstance(value, complex):
            return _C.complex_constant(value)
        if not isinstance(value, Tensor):
            return value
        identity = _C.tensor_identity(value)
        if identity not in self._known:
            if _storage(value) in self.varying:
                raise RuntimeError(
                    "trace_program: a tensor shares memory with one that depends on an input, but "
                    "no operator made it; use view() or detach() to get it"
                )
            name = self._name_in_module(identity) or f"constant_{len(self.weights)}"
            self.weights[name] = value
            self._known[identity] = value, weight_reference(name)
        elif self._known[identity][1].startswith(b"@") and (tied := self._name_in_module(identity)):
            self.weights[tied] = value
        return self._known[identity][1]

    def _name_in_module(self, identity: int) -> str | None:
        """The full name of a tensor that the current module has among its weights."""
        module = current_module()
        if module is None or len(module_stack()) <= self._outer_depth:
            return None
        for name, tensor in module.weights.items():
            if isinstance(tensor, Tensor) and _C.tensor_identity(tensor) == identity:
                full_name = f"{self._path(module.path)}.{name}".removeprefix(".")
                return None if full_name in self.weights else full_name
        return None

    def _path(self, path: str) -> str:
        return path.removeprefix(self._outer_path).removeprefix(".")

    def _module(self) -> int | None:
        entries = module_stack()[self._outer_depth :]
        stack = tuple((serial, self._path(path), kind) for path, kind, serial in entries)
        return self.modules.index(stack)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        target = op.name()
        reads = map_leaves(self.refer, (list(args), kwargs or {}))
        result = op(*args, **(kwargs or {}))
        stem = target.partition("::")[2].partition(".")[0]

        def define(value: Any) -> bytes | None:
            if isinstance(value, Tensor):
                return self.define(value, stem)
            if value is not None and not stem.startswith(("sym_", "is_contiguous")):
                raise _leak(target)
            return None

        results = map_leaves(define, result)
        is_random = "nondeterministic_seeded" in (tag.name for tag in op.tags)
        if is_random or _storages((args, kwargs)) & self.varying:
            self.varying |= _storages((result, _written(op, args, kwargs or {})))
        self.nodes.append(
            {
                "target": target,
                "args": reads[0],
                "kwargs": reads[1],
                "results": results,
                "autocast": None,
                "module": self._module(),
            }
        )
        return result


def _leak(reader: str) -> RuntimeError:
    return RuntimeError(
        f"trace_program: {reader} gives Python a value that depends on a tensor's data, which the "
        "program would keep for good; compute it with tensors"
    )


def _storage(tensor: Tensor) -> int:
    return tensor._storage_bytes()[1]


def _storages(tree: Any) -> set[int]:
    return {_storage(leaf) for _, leaf in leaves(tree) if isinstance(leaf, Tensor)}


def _written(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    formals = op._schema.arguments
    given = dict(zip((each.name for each in formals), args, strict=False)) | kwargs
    return [given.get(each.name) for each in formals if each.is_write]


def _parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    import inspect

    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except ValueError:  # Many built-in callables have no signature.
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"arg{i}" for i in range(len(names), count))][:count]


def _port(name: str, value: Any, reference: Any) -> Port:
    if not isinstance(value, Tensor):
        return {"name": name, "value": reference, "dtype": None, "shape": [], "example": None}
    shape: list[int | str] = list(value.shape)
    return {
        "name": name,
        "value": reference,
        "dtype": value.dtype,
        "shape": shape,
        "example": shape,
    }


def _private_copy(value: Any) -> Any:
    """So that tracing changes no input, and one tensor given twice becomes two inputs."""
    if not isinstance(value, Tensor) and hasattr(value, "__dlpack__"):
        value = pyinterp.from_dlpack(value)
    return value.clone() if isinstance(value, Tensor) else value


def trace_program(fn: Callable[..., Any], /, *inputs: Any) -> Program:
    """Call `fn` on copies of `inputs`, and record the operators that it calls."""
    recorder = Recorder()
    arguments = dict(zip(_parameter_names(fn, len(inputs)), inputs, strict=True))
    arguments = map_leaves(_private_copy, arguments)
    ports = [
        _port(input_name(path), value, recorder.define(value, "_".join(map(str, path))))
        for path, value in leaves(arguments)
        if isinstance(value, Tensor)
    ]
    parameters = map_leaves(recorder.refer, arguments)
    recorder.varying = _storages(arguments)
    with pyinterp.exclude_keys(*AUTOGRAD_KEYS), recorder:
        returned = fn(*arguments.values())
    result = map_leaves(recorder.refer, returned)
    program: Program = _C.build_program(
        {
            "parameters": parameters,
            "inputs": ports,
            "checks": [
                size_check(port, dim, size, f"{size}, as when it was traced")
                for port in ports
                for dim, size in enumerate(port["shape"])
            ],
            "weights": recorder.weights,
            "nodes": recorder.nodes,
            "result": result,
            "outputs": [
                _port(output_name(path), value, recorder.refer(value))
                for path, value in leaves(returned)
            ],
            "modules": recorder.modules.calls,
        }
    )
    if program.state_names:
        # The call above has already written to it, so the program would start from the wrong value.
        raise NotImplementedError(
            f"trace_program: the function writes to '{program.state_names[0]}', a tensor from "
            "outside; pass that tensor as an input"
        )
    return program
