"""Neural-network operators. There are no modules: a model is a function of its weights."""

from . import functional

__all__ = ["functional"]
