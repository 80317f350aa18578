"""Run by PyTorch's Python: exports small modules, each of which uses one feature of the format.

Each case gives NAME.pt2, NAME.core.pt2, and NAME.npz with other inputs and PyTorch's flat outputs.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves


@torch.library.custom_op("demo::scale", mutates_args=())
def scale(x: torch.Tensor, by: float = 2.0, *, shift: int = 0) -> torch.Tensor:
    return x * by + shift


scale.register_fake(lambda x, by=2.0, *, shift=0: torch.empty_like(x))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.head = nn.Linear(4, 10, bias=False)
        self.head.weight = self.embed.weight
        whole = torch.randn(6, 10)
        self.register_buffer("row", whole[2])
        self.register_buffer("column", whole.t()[:, 4], persistent=False)
        self.register_buffer("nothing", torch.empty(0))
        self.half_precision = torch.randn(10).to(torch.bfloat16)

    def forward(self, ids):
        logits = self.head(self.embed(ids)) + self.row * self.column + self.nothing.sum()
        return logits + self.half_precision + torch.tensor([1.5])


class Wrappers(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            y = x @ x.t()
            with torch.autocast("cpu", enabled=False):
                z = y @ y
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = x @ x.t()
        return z + 1, low.float()


class InPlace(nn.Module):
    def forward(self, x):
        y = x * 2
        y.unsqueeze_(0)
        y.transpose_(1, 2)
        y[:, 1] += 5
        y.squeeze_(0)
        return y.relu_()


class MutatesInput(nn.Module):
    def forward(self, x):
        x.mul_(2)
        return x + 1


class Sizes(nn.Module):
    def forward(self, x, y):
        n = x.shape[0]
        pairs = y[1:].reshape(n, 2)
        return (x + pairs.sum(1)) / n**0.5 + (n // 2) % 3, n * 3


class DataDependent(nn.Module):
    def forward(self, x):
        count = (x > 0).sum().item()
        torch._check(count >= 0)
        return x.new_ones(count) * x.sum()


class Structured(nn.Module):
    def forward(self, pair, *, named, mode):
        total = pair[0] + pair[1] * named["b"] - named["a"]
        return {"total": total, "parts": [total.max(0).values, None], "mode": mode}


class Custom(nn.Module):
    def forward(self, x):
        return torch.ops.demo.scale(x.sin(), shift=3)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 24)
        self.out = nn.Linear(8, 8)

    def forward(self, x):
        q, k, v = (t.view(2, 5, 2, 4).transpose(1, 2) for t in self.qkv(x).chunk(3, -1))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(y.transpose(1, 2).contiguous().view(2, 5, 8))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(2))

    def forward(self, x):
        self.steps[0] += 1
        return x + self.steps[0]


class Branch(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


def randn(*shape):
    return lambda n: (torch.randn(*(n if size is None else size for size in shape)),)


n = Dim("n", max=50)
ROWS = ({0: n},)
# The module, its positional inputs for a size, and which of their dimensions are dynamic.
CASES = {
    "tied": (Tied, lambda n: (torch.randint(10, (n,)),), ROWS),
    "wrappers": (Wrappers, randn(None, 3), ROWS),
    "in_place": (InPlace, randn(None, 3), ROWS),
    "mutates_input": (MutatesInput, randn(None), ROWS),
    "sizes": (Sizes, lambda n: (torch.randn(n), torch.randn(2 * n + 1)), ({0: n}, {0: 2 * n + 1})),
    "data_dependent": (DataDependent, randn(None), ROWS),
    "custom": (Custom, randn(None), ROWS),
    "attention": (Attention, randn(2, 5, 8), None),
    "counter": (Counter, randn(3), None),
    "branch": (Branch, randn(3), None),
}


def save(program, folder, name):
    torch.export.save(program, folder / f"{name}.pt2")
    torch.export.save(program.run_decompositions(), folder / f"{name}.core.pt2")


def main(folder):
    torch.manual_seed(0)
    for name, (kind, inputs, dynamic) in CASES.items():
        module = kind().eval()
        save(torch.export.export(module, inputs(4), dynamic_shapes=dynamic), folder, name)
        others = inputs(7)
        arrays = {f"input.{i}": x.numpy().copy() for i, x in enumerate(others)}
        with torch.no_grad():
            outputs = tree_leaves(module(*others))
        arrays |= {f"output.{i}": np.asarray(y) for i, y in enumerate(outputs)}
        np.savez(folder / f"{name}.npz", **arrays)

    a, b, c, d = (torch.randn(4, 2) for _ in range(4))
    rows = {0: Dim.DYNAMIC}
    dynamic = {"pair": [rows, rows], "named": {"a": rows, "b": rows}, "mode": None}
    named = {"named": {"a": c, "b": d}, "mode": "fast"}
    program = torch.export.export(Structured(), ([a, b],), named, dynamic_shapes=dynamic)
    save(program, folder, "structured")

    torch.save(nn.Linear(2, 2).state_dict(), folder / "state_dict.pt")
    torch.jit.trace(nn.Linear(2, 2), torch.ones(2)).save(folder / "torchscript.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
