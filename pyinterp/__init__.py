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

from . import _C, _constants, _functions, _subclass, _tensor  # noqa: F401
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

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import library, utils
    from ._errors import Interrupted
    from ._inspection import dispatch_table
    from ._interpreter import Interpreter
    from ._keys import DispatchKey, DispatchKeySet
    from ._local_keys import (
        autocast,
        enable_grad,
        exclude_keys,
        get_autocast_dtype,
        include_keys,
        inference_mode,
        is_autocast_enabled,
        no_grad,
    )
    from ._modes import TorchDispatchMode
    from ._override import override
    from ._pool import InterpreterPool
    from ._porting import Tag
    from ._program import Program, load_program, trace_program
    from ._registration import registrations
    from ._schema import parse_schema
    from ._weights import load_weights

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
    "DispatchKey": "_keys",
    "DispatchKeySet": "_keys",
    "Interpreter": "_interpreter",
    "InterpreterPool": "_pool",
    "Interrupted": "_errors",
    "Program": "_program",
    "Tag": "_porting",
    "TorchDispatchMode": "_modes",
    "_check": "_porting",
    "autocast": "_local_keys",
    "dispatch_table": "_inspection",
    "enable_grad": "_local_keys",
    "exclude_keys": "_local_keys",
    "get_autocast_dtype": "_local_keys",
    "include_keys": "_local_keys",
    "inference_mode": "_local_keys",
    "is_autocast_enabled": "_local_keys",
    "library": "library",
    "load_program": "_program",
    "load_weights": "_weights",
    "no_grad": "_local_keys",
    "override": "_override",
    "parse_schema": "_schema",
    "registrations": "_registration",
    "trace_program": "_program",
    "utils": "utils",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        home = __import__(_HOMES[name], globals(), level=1)
        value = home if _HOMES[name] == name else getattr(home, name)
    else:
        value = _functions.lookup(name)
    return globals().setdefault(name, value)


def _name_in_torch_c(name: str) -> Any:
    if not name.startswith("__"):
        from . import _torch_c

        if name in _torch_c.__all__:
            return getattr(_torch_c, name)
    raise AttributeError(f"module 'pyinterp._C' has no attribute {name!r}")


vars(_C)["__getattr__"] = _name_in_torch_c


def __dir__() -> list[str]:
    return [*__all__, *_functions.names(), "__version__"]
