"""Programs: immutable operator graphs that all interpreters share."""

from __future__ import annotations

from pyinterp import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from pyinterp import Tensor, dtype

    from .modules import ProgramModule


class Port:
    """An input or output. A dynamic size is a str, and `dtype` is None for all but tensors."""

    __slots__ = ("dtype", "name", "shape")

    def __init__(self, name: str, dtype: dtype | None, shape: tuple[int | str, ...]) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape

    def __repr__(self) -> str:
        return f"Port(name={self.name!r}, dtype={self.dtype!r}, shape={self.shape!r})"


class Instance(_C.Object):
    """One conversation or stream, from `Program.instantiate`. Call it as you would the program.

    It takes one call at a time, from any thread or interpreter. After a call that failed or was
    interrupted, it refuses further ones until `reset`.
    """

    __slots__ = ()

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        return _C.call_program(self, inputs, named)

    @property
    def program(self) -> Program:
        program: Program = _C.instance_program(self)
        return program

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors that calls write to, by name. They are the instance's own until `reset`."""
        return _C.instance_state(self)

    def reset(self) -> None:
        """Start again from the program's values."""
        _C.reset_instance(self)

    def copy(self) -> Instance:
        """Another instance, which goes on from the present state on its own."""
        instance: Instance = _C.copy_instance(self)
        return instance

    def __copy__(self) -> Instance:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Instance:
        return self.copy()

    def __repr__(self) -> str:
        return f"<instance of {self.program!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError(
            "an instance of a Program cannot be pickled; pass it to an interpreter as it is, "
            "or save the tensors of its `state`"
        )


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
