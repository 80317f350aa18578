"""Programs: immutable operator graphs that all interpreters share."""

from __future__ import annotations

from pyinterp import _C

from .instance import Instance

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Mapping
    from typing import IO, Any

    from pyinterp import Tensor, dtype

    from .modules import ProgramModule


class Port:
    """An input or output. A dynamic size is a str, and `dtype` is None for all but tensors."""

    __slots__ = ("dtype", "name", "shape")

    def __init__(self, name: str, dtype: dtype | None, shape: tuple[int | str, ...]) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape

    def __repr__(self) -> str:
        return f"Port(name={self.name!r}, dtype={self.dtype!r}, shape={self.shape!r})"


class Program(_C.Object):
    """A graph of operators with its weights, from `load_program` or `trace_program`.

    It crosses to other interpreters uncopied. A call runs without the GIL, and sends each node
    through the dispatcher as the calling interpreter, so that interpreter's overrides fire.
    """

    __slots__ = ()
    __module__ = "pyinterp"
    _Instance = Instance  # C++ finds the class here.

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        return _C.call_program(self, inputs, named)

    def instantiate(self) -> Instance:
        """A callable with its own copy of any buffers that the graph writes to."""
        instance: Instance = _C.instantiate_program(self)
        return instance

    def with_weights(self, weights: Mapping[str, Any], /) -> Program:
        """A program with these weights replaced, which shares all the rest with this one.

        Each has the shape and dtype of the one that it replaces, and is copied unless it is frozen.
        Weights that are tied to it are replaced too.
        """
        program: Program = _C.program_with_weights(self, dict(weights))
        return program

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._ports("inputs")

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._ports("outputs")

    @property
    def weights(self) -> dict[str, Tensor]:
        """Parameters, buffers and constants by name, all frozen."""
        return _C.program_weights(self)

    @property
    def state_names(self) -> tuple[str, ...]:
        """The weights that the graph writes to. With any, only an instance can be called."""
        return _C.program_state_names(self)

    @property
    def modules(self) -> tuple[ProgramModule, ...]:
        """The model's modules, in the order of their first calls."""
        from .modules import distinct_modules

        return distinct_modules(_C.program_modules(self))

    @property
    def operators(self) -> dict[str, int]:
        """How many nodes call each operator."""
        from .description import all_nodes

        counts: dict[str, int] = {}
        for node in all_nodes(self._part("nodes")):
            if "::" in node["target"]:
                counts[node["target"]] = counts.get(node["target"], 0) + 1
        return counts

    @property
    def code(self) -> str:
        """The graph as Python source."""
        from .source import source

        return source(self._part("parameters"), self._part("nodes"), self._part("result"))

    def missing_operators(self) -> list[str]:
        """The operators of the graph that the calling interpreter has no definition of."""
        return _C.missing_operators(self)

    def __repr__(self) -> str:
        outputs = ", ".join(port.name for port in self.outputs)
        return f"<pyinterp.Program ({', '.join(self._part('parameters'))}) -> {outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(
            "a Program cannot be pickled; pass it to an interpreter as it is, "
            "or call load_program in the other process"
        )

    def _part(self, name: str) -> Any:
        return _C.describe_program(self, name)

    def _ports(self, name: str) -> tuple[Port, ...]:
        return tuple(Port(p["name"], p["dtype"], tuple(p["shape"])) for p in self._part(name))


def load_program(path: str | os.PathLike[str] | IO[bytes] | Any) -> Program:
    """Read a .pt2 file that `torch.export.save` wrote. It needs no PyTorch.

    `path` may also be a file opened in binary mode, or an `ExportedProgram`.
    """
    from .loader import load

    return load(path)


def trace_program(fn: Callable[..., Any], /, *inputs: Any) -> Program:
    """Call `fn` on copies of `inputs`, and record the operators that it calls."""
    from .tracer import trace

    return trace(fn, inputs)
