"""PyTorch's operator dispatcher, for a process that runs many Python interpreters.

Every interpreter imports this package, so whatever a call does not need loads on first use.
"""

from __future__ import annotations

import os as _os
import sys as _sys

# In a checkout, the compiled modules are elsewhere on sys.path: in a build tree, or an install.
if not _os.path.isdir(_os.path.join(__path__[0], "lib")):
    __path__ += [
        _os.path.join(entry, "pyinterp")
        for entry in _sys.path
        if _os.path.isdir(_os.path.join(entry, "pyinterp", "lib"))
    ][:1]

from . import _C, _moved, _public
from ._dispatch import handles as _handles  # noqa: F401
from ._tensor import dtypes as _dtypes  # noqa: F401
from ._tensor import install as _install  # noqa: F401
from ._tensor import subclass as _subclass  # noqa: F401
from ._torch_api import names as _torch_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__version__ = "0.2.0"

__all__ = sorted(name for name in (*_public.HOMES, *_public.PACKAGES) if not name.startswith("_"))

_sys.meta_path.append(_moved.Finder())
if not _C.is_main:
    from ._torch_api.refusal import RefuseTorch as _RefuseTorch

    _sys.meta_path.insert(0, _RefuseTorch())


def __getattr__(name: str) -> Any:
    if name in _public.HOMES:
        value = getattr(__import__(f"pyinterp.{_public.HOMES[name]}", fromlist=[name]), name)
    elif name in _public.PACKAGES:
        value = __import__(name, globals(), level=1)
    else:
        value = _torch_names.lookup(name)
    return globals().setdefault(name, value)


def _name_in_torch_c(name: str) -> Any:
    if not name.startswith("__"):
        from ._torch_api import torch_c

        if name in torch_c.__all__:
            return getattr(torch_c, name)
    raise AttributeError(f"module 'pyinterp._C' has no attribute {name!r}")


vars(_C)["__getattr__"] = _name_in_torch_c


def __dir__() -> list[str]:
    return [*__all__, *_torch_names.names(), "__version__"]
