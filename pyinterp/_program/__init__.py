"""Programs: immutable operator graphs that all interpreters share."""

from pyinterp import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    from collections.abc import Callable
    from typing import Any

    from pyinterp import Tensor, dtype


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

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        return _C.call_program(self, inputs, named)

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._ports("inputs")

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._ports("outputs")

    @property
    def weights(self) -> dict[str, Tensor]:
        """Parameters, buffers and constants by name, all frozen."""
        return dict(self._part("weights"))

    @property
    def operators(self) -> dict[str, int]:
        """How many nodes call each operator."""
        counts: dict[str, int] = {}
        for node in self._part("nodes"):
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


def load_program(path: str | os.PathLike[str]) -> Program:
    """Read a .pt2 file that `torch.export.save` wrote. It needs no PyTorch."""
    import os

    from .loader import load

    return load(os.fspath(path))


def trace_program(fn: Callable[..., Any], /, *inputs: Any) -> Program:
    """Call `fn` on copies of `inputs`, and record the operators that it calls."""
    from .tracer import trace

    return trace(fn, inputs)
