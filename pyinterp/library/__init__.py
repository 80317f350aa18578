"""torch.library's API. Whatever is registered here is seen by this interpreter alone."""

from .._dispatch.registration import fallthrough_kernel
from ._custom_op import CustomOpDef, custom_op
from ._functions import (
    define,
    get_ctx,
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
from ._opcheck import opcheck

__all__ = [
    "CustomOpDef",
    "Library",
    "custom_op",
    "define",
    "fallthrough_kernel",
    "get_ctx",
    "get_kernel",
    "impl",
    "impl_abstract",
    "infer_schema",
    "opcheck",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_torch_dispatch",
    "register_vmap",
]

impl_abstract = register_fake  # Its name before PyTorch 2.4.
_scoped_library = Library
