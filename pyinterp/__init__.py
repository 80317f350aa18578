"""PyTorch's operator dispatcher, for a process that runs many Python interpreters.

Every interpreter imports this package, so whatever a call does not need loads on first use.
"""

import os as _os
import sys as _sys

# In a checkout, the compiled modules are elsewhere on sys.path: in a build tree, or an install.
if not _os.path.isdir(_os.path.join(__path__[0], "lib")):
    __path__ += [
        _os.path.join(entry, "pyinterp")
        for entry in _sys.path
        if _os.path.isdir(_os.path.join(entry, "pyinterp", "lib"))
    ][:1]

from . import _C  # noqa: F401
from ._C import (
    InterpreterError,
    OpOverload,
    OpOverloadPacket,
    Tensor,
    bfloat16,
    bool,
    channels_last,
    channels_last_3d,
    contiguous_format,
    device,
    dtype,
    float16,
    float32,
    float64,
    from_dlpack,
    int8,
    int16,
    int32,
    int64,
    layout,
    manual_seed,
    memory_format,
    preserve_format,
    strided,
    uint8,
)
from ._ops import ops
from ._tensor import (
    dtypes,  # noqa: F401
    install,  # noqa: F401
    subclass,  # noqa: F401
)
from ._torch_api import names  # noqa: F401

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import library, utils
    from ._dispatch.inspection import dispatch_table
    from ._dispatch.keys import DispatchKey, DispatchKeySet
    from ._dispatch.local_keys import (
        autocast,
        enable_grad,
        exclude_keys,
        get_autocast_dtype,
        include_keys,
        inference_mode,
        is_autocast_enabled,
        no_grad,
    )
    from ._dispatch.modes import TorchDispatchMode
    from ._dispatch.override import override
    from ._dispatch.registration import registrations
    from ._dispatch.schema import parse_schema
    from ._interpreters.errors import Interrupted
    from ._interpreters.interpreter import Interpreter
    from ._interpreters.pool import InterpreterPool
    from ._program import Program, load_program, trace_program
    from ._tenants.weights import load_weights
    from ._torch_api.porting import Tag

__version__ = "0.1.0"

__all__ = [
    "DispatchKey",
    "DispatchKeySet",
    "Interpreter",
    "InterpreterError",
    "InterpreterPool",
    "Interrupted",
    "OpOverload",
    "OpOverloadPacket",
    "Program",
    "Tag",
    "Tensor",
    "TorchDispatchMode",
    "autocast",
    "bfloat16",
    "bool",
    "channels_last",
    "channels_last_3d",
    "contiguous_format",
    "device",
    "dispatch_table",
    "dtype",
    "enable_grad",
    "exclude_keys",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "get_autocast_dtype",
    "include_keys",
    "inference_mode",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_autocast_enabled",
    "layout",
    "library",
    "load_program",
    "load_weights",
    "manual_seed",
    "memory_format",
    "no_grad",
    "ops",
    "override",
    "parse_schema",
    "preserve_format",
    "registrations",
    "strided",
    "trace_program",
    "uint8",
    "utils",
]

_HOMES = {
    "DispatchKey": "_dispatch.keys",
    "DispatchKeySet": "_dispatch.keys",
    "Interpreter": "_interpreters.interpreter",
    "InterpreterPool": "_interpreters.pool",
    "Interrupted": "_interpreters.errors",
    "Program": "_program",
    "Tag": "_torch_api.porting",
    "TorchDispatchMode": "_dispatch.modes",
    "_check": "_torch_api.porting",
    "autocast": "_dispatch.local_keys",
    "dispatch_table": "_dispatch.inspection",
    "enable_grad": "_dispatch.local_keys",
    "exclude_keys": "_dispatch.local_keys",
    "get_autocast_dtype": "_dispatch.local_keys",
    "include_keys": "_dispatch.local_keys",
    "inference_mode": "_dispatch.local_keys",
    "is_autocast_enabled": "_dispatch.local_keys",
    "library": "library",
    "load_program": "_program",
    "load_weights": "_tenants.weights",
    "no_grad": "_dispatch.local_keys",
    "override": "_dispatch.override",
    "parse_schema": "_dispatch.schema",
    "registrations": "_dispatch.registration",
    "trace_program": "_program",
    "utils": "utils",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        home = __import__(_HOMES[name], globals(), fromlist=["_"], level=1)
        value = home if _HOMES[name] == name else getattr(home, name)
    else:
        value = names.lookup(name)
    return globals().setdefault(name, value)


def _name_in_torch_c(name: str) -> Any:
    if not name.startswith("__"):
        from ._torch_api import torch_c

        if name in torch_c.__all__:
            return getattr(_torch_c, name)
    raise AttributeError(f"module 'pyinterp._C' has no attribute {name!r}")


vars(_C)["__getattr__"] = _name_in_torch_c


def __dir__() -> list[str]:
    return [*__all__, *names.names(), "__version__"]
