"""Instances: a program with its own copy of the buffers that its graph writes to."""

from __future__ import annotations

from pyinterp import _C

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from pyinterp import Tensor

    from . import Program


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
