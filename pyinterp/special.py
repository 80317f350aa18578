"""The operators of torch.special that exist here, such as `expit`."""

from ._tensor.aten_names import prefixed

__getattr__, __dir__ = prefixed("special_", globals())
