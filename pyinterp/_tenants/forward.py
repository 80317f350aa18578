"""The work of a request that runs the model once: `run`, or one batch of `embed`."""

from collections.abc import Mapping
from typing import Any, cast

from pyinterp import Tensor, _host
from pyinterp._engine.request import Request, Work
from pyinterp._errors import blame
from pyinterp._tenants import inside
from pyinterp._tenants.replica import Replica


def replica_of(request: Request) -> Replica:
    return cast("Replica", request.replica)


def forward(request: Request, arguments: dict[str, Any]) -> Work[dict[str, Tensor]]:
    """The model's outputs for checked arguments. It starts and ends on a thread of its own.

    The tenant may reuse their memory in its next call.
    """
    description = replica_of(request).description
    if (program := description["program"]) is None:
        return dict(request.call(inside.forward, arguments))
    callee = program.instantiate() if description["has_state"] else program
    yield _host.Task.forward(request.native, callee, arguments)
    yield None
    return dict(request.call(inside.task_outputs))


def run(request: Request, arguments: dict[str, Any]) -> Work[dict[str, Tensor]]:
    """The model's outputs, and after them what handlers emitted."""
    outputs = yield from forward(request, arguments)
    for name, value in _emitted_tensors(request.take_outputs()).items():
        if outputs.setdefault(name, value) is not value:
            error = ValueError(f"a handler emitted {name!r}, which is one of the model's outputs")
            raise blame(error, "override")
    return outputs


def run_and_copy(request: Request, arguments: dict[str, Any]) -> Work[dict[str, Tensor]]:
    outputs = yield from run(request, arguments)
    return {name: _host.copy_tensor(output) for name, output in outputs.items()}


def _emitted_tensors(emitted: Mapping[str, list[Any]]) -> dict[str, Tensor]:
    """A name with several values gives `name_0`, `name_1` and so on, as a tuple of outputs does."""
    try:
        trees = {
            name: values[0] if len(values) == 1 else values for name, values in emitted.items()
        }
        return inside.named_tensors(trees)
    except TypeError as error:
        message = f"`run` gives only tensors, so a handler must emit tensors or numbers: {error}"
        raise blame(TypeError(message), "override") from None
