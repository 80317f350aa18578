"""The Fourier transforms of torch.fft, such as `rfft`, and their helpers."""

from ._tensor.aten_names import prefixed

__getattr__, __dir__ = prefixed("fft_", globals())
