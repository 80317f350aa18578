"""Run by PyTorch's Python: exports modules that are complex inside, or that count and quantise.

Each case gives NAME.pt2, NAME.core.pt2, and NAME.npz with another input and PyTorch's outputs.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves


class Spectrogram(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mel", torch.rand(8, 33))

    def forward(self, x):
        spectra = torch.stft(x, 64, 16, window=torch.hann_window(64), return_complex=True)
        return (self.mel @ spectra.abs() ** 2).log10()


class Vocoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(32))

    def forward(self, x):
        spectra = torch.stft(x, 32, 8, window=self.window, return_complex=True)
        shifted = spectra.abs().sqrt() * torch.exp(1j * (spectra.angle() + 0.5))
        return torch.istft(shifted, 32, 8, window=self.window)


class LongConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.response = nn.Parameter(torch.randn(257, dtype=torch.complex64))

    def forward(self, x):
        spectrum = torch.fft.rfft(x, 512) * self.response.conj()
        return torch.fft.irfft(spectrum, 512), spectrum


class Statistics(nn.Module):
    def forward(self, x):
        levels = torch.fake_quantize_per_tensor_affine(x, 0.25, 8, 0, 15)
        whole = (levels.flatten() * 4 + 8).long()
        return levels, *whole.unique(return_counts=True), whole.bincount(), x.histc(5, -2, 2)


def main(folder):
    torch.manual_seed(0)
    for kind in (Spectrogram, Vocoder, LongConvolution, Statistics):
        module, name = kind(), kind.__name__
        # PyTorch can trace fake quantisation only with fixed sizes.
        rows = None if kind is Statistics else ({0: torch.export.Dim.AUTO},)
        program = torch.export.export(module, (torch.randn(2, 200),), dynamic_shapes=rows)
        torch.export.save(program, folder / f"{name}.pt2")
        torch.export.save(program.run_decompositions(), folder / f"{name}.core.pt2")
        x = torch.randn(3 if rows else 2, 200)
        with torch.no_grad():
            outputs = {f"output.{i}": y.numpy() for i, y in enumerate(tree_leaves(module(x)))}
        np.savez(folder / f"{name}.npz", **{"input.x": x.numpy()}, **outputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
