"""The parts of torch.utils that modes and Tensor subclasses import."""

from . import _mode_utils, _python_dispatch, _pytree

__all__ = ["_mode_utils", "_python_dispatch", "_pytree"]
