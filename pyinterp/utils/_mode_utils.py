"""PyTorch's home for `no_dispatch`."""

from .._torch_api.torch_c import _DisableTorchDispatch as no_dispatch

__all__ = ["no_dispatch"]
