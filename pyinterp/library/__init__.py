"""torch.library's API. Whatever is registered here is seen by this interpreter alone."""

from .._dispatch.registration import fallthrough_kernel
from ._custom_op import CustomOpDef, custom_op
from ._functions import (
    define,
    get_kernel,
    impl,
    register_autocast,
    register_autograd,
    register_fake,
    register_kernel,
    register_torch_dispatch,
    register_vmap,
)
from ._infer_schema import infer_schema
from ._library import Library

__all__ = [
    "CustomOpDef",
    "Library",
    "custom_op",
    "define",
    "fallthrough_kernel",
    "get_kernel",
    "impl",
    "infer_schema",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_torch_dispatch",
    "register_vmap",
]

_scoped_library = Library
