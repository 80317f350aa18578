"""The operators of torch.linalg that exist here, such as `vector_norm`."""

from ._exposure import prefixed

__getattr__, __dir__ = prefixed("linalg_", globals())
