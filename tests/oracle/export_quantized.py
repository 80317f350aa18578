"""Exports small models that PyTorch has quantised, with its outputs, to the folder named."""

import copy
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import torchao.quantization as ao
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.utils import unwrap_tensor_subclass


class Model(nn.Module):
    """Two products read one input, as attention's do."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(8, 40, 3, padding=1)
        self.left = nn.Linear(40, 48)
        self.right = nn.Linear(40, 48, bias=False)

    def forward(self, x):
        pixels = self.convolution(x).relu().flatten(2).transpose(1, 2).contiguous()
        return self.left(pixels) + self.right(pixels)


def by_pt2e(model, x, dynamic):
    config = x86.get_default_x86_inductor_quantization_config(is_dynamic=dynamic)
    graph = torch.export.export(model, (x,), strict=True).module()
    observed = prepare_pt2e(graph, x86.X86InductorQuantizer().set_global(config))
    observed(x)
    return convert_pt2e(observed)


def by_torchao(model, config):
    model = copy.deepcopy(model)
    ao.quantize_(model, config)
    return model


def main(folder):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, x = Model().eval(), torch.randn(2, 8, 4, 4)
    weight_only = by_torchao(model, ao.Int8WeightOnlyConfig())
    torch.export.save(torch.export.export(weight_only, (x,)), folder / "wrapped.pt2")
    dynamic = by_torchao(model, ao.Int8DynamicActivationInt8WeightConfig())
    for name, quantised in {
        "pt2e_static": by_pt2e(model, x, dynamic=False),
        "pt2e_dynamic": by_pt2e(model, x, dynamic=True),
        "torchao_weight_only": unwrap_tensor_subclass(weight_only),
        "torchao_dynamic": unwrap_tensor_subclass(dynamic),
    }.items():
        with torch.no_grad():
            np.savez(folder / f"{name}.npz", x=x.numpy(), y=quantised(x).numpy())
            program = torch.export.export(quantised, (x,))
        torch.export.save(program, folder / f"{name}.pt2")
        torch.export.save(program.run_decompositions(), folder / f"{name}.core.pt2")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
