"""The operators of torch.linalg that exist here, such as `vector_norm`."""

from ._tensor.aten_names import prefixed

__getattr__, __dir__ = prefixed("linalg_", globals())
