"""Run by PyTorch's Python: exports small modules, each of which uses one feature of the format.

Each case gives NAME.pt2, NAME.core.pt2, and NAME.npz with other inputs and PyTorch's flat outputs.
Those are of the third call, so that they show whether state carries over.
"""

import copy
import sys
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.export.pt2_archive._package import package_pt2
from torch.utils._pytree import _register_namedtuple, tree_leaves


@torch.library.custom_op("demo::scale", mutates_args=())
def scale(x: torch.Tensor, by: float = 2.0, *, shift: int = 0) -> torch.Tensor:
    return x * by + shift


scale.register_fake(lambda x, by=2.0, *, shift=0: torch.empty_like(x))


@torch.library.custom_op("demo::bump", mutates_args=["x", "others"])
def bump(x: torch.Tensor, others: list[torch.Tensor], by: float) -> torch.Tensor:
    for each in (x, *others):
        each.add_(by)
    return x * 2


bump.register_fake(lambda x, others, by: torch.empty_like(x))


@dataclass
class Fields:
    a: torch.Tensor
    b: torch.Tensor


Pair = namedtuple("Pair", "first second")
torch.export.register_dataclass(Fields, serialized_type_name="demo.Fields")
_register_namedtuple(Pair, serialized_type_name="demo.Pair")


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
        self.register_buffer("level", torch.zeros(3))
        self.register_buffer("last", torch.ones(3), persistent=False)

    def forward(self, x):
        self.steps[0] += 1
        self.level.mul_(0.5).add_(x.mean(0))
        before, self.last = self.last * 1, self.level * self.last
        return x + self.steps[0], self.level + before


class Training(nn.Module):
    def __init__(self):
        super().__init__()
        self.batch = nn.BatchNorm1d(3)
        self.instance = nn.InstanceNorm1d(3, track_running_stats=True)

    def eval(self):
        return self

    def forward(self, x):
        y = self.batch(x) + self.instance(x)
        return y, self.batch.running_var + self.instance.running_mean


class Writes(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        y, z = x * 2, x + 1
        doubled = torch.ops.demo.bump(y[1:], [z.t()[1], self.total], 0.5)
        return y, z, doubled + self.total.sum()


class Rotation(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("turns", torch.polar(torch.ones(3), torch.arange(3.0)))

    def forward(self, x):
        return torch.view_as_real(torch.view_as_complex(x) * self.turns * (1 + 2j))


class Flow(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3).requires_grad_(False)


class Branch(Flow):
    def forward(self, x):
        def inner(x):
            return torch.cond(x.shape[0] > 5, lambda x: self.layer(x), lambda x: x.cos(), (x,))

        taken = torch.cond(x.abs().sum() > 0, inner, lambda x: x.sin(), (x,))
        return taken, torch.cond(x.abs().sum() < 0, inner, lambda x: x.sin(), (x,))


class Layers(Flow):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(3)
        self.conv = nn.Conv1d(2, 2, 1)
        self.up = nn.ConvTranspose1d(2, 2, 1)
        self.strided = nn.Linear(3, 3)

    def forward(self, x):
        def layers(x):
            y = self.up(self.conv(self.norm(self.layer(x))))
            return self.strided(y.transpose(0, 1)).sum(0)

        return torch.cond(x.abs().sum() > 0, layers, lambda x: x.sum(1), (x,))


class Loop(Flow):
    def forward(self, x):
        start = torch.zeros((), dtype=torch.int64)
        return while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, self.layer(x)), (start, x))


class Scan(Flow):
    def forward(self, x):
        def step(carried, row):
            y = self.layer(carried + row)
            return y.tanh(), y

        return scan(step, torch.zeros(3), x)


class Map(Flow):
    def forward(self, x):
        return map_rows(lambda row, total: self.layer(row) + total, x, x.sum(0))


class Guarded(nn.Module):
    def forward(self, fields, pair, k, past, *, extra):
        def by_parity(x):
            return x * 2 if x.shape[0] % 2 == 0 else x * 3

        total = by_parity(fields.b).sum() + by_parity(pair.second).sum()
        return Pair(total + by_parity(extra).sum(), torch.cat([past, fields.a]) * k)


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
    "counter": (Counter, randn(None, 3), ROWS),
    "training": (Training, randn(2, 3, 5), None),
    "writes": (Writes, randn(5, 3), None),
    "rotation": (Rotation, randn(3, 2), None),
    "branch": (Branch, randn(None, 3), ROWS),
    "layers": (Layers, randn(4, 2, 3), None),
    "loop": (Loop, randn(2, 3), None),
    "scan": (Scan, randn(None, 3), ROWS),
    "map": (Map, randn(4, 3), None),
}


def save(program, folder, name):
    torch.export.save(program, folder / f"{name}.pt2")
    torch.export.save(program.run_decompositions(), folder / f"{name}.core.pt2")


def main(folder):
    torch.manual_seed(0)
    for name, (kind, inputs, dynamic) in CASES.items():
        module = kind().eval()
        exported = torch.export.export(copy.deepcopy(module), inputs(4), dynamic_shapes=dynamic)
        save(exported, folder, name)
        others = inputs(7)
        arrays = {f"input.{i}": x.numpy().copy() for i, x in enumerate(others)}
        with torch.no_grad():
            for _ in range(3):
                outputs = tree_leaves(module(*(x.clone() for x in others)))
        arrays |= {f"output.{i}": np.asarray(y) for i, y in enumerate(outputs)}
        np.savez(folder / f"{name}.npz", **arrays)

    a, b, c, d = (torch.randn(4, 2) for _ in range(4))
    rows = {0: Dim.DYNAMIC}
    dynamic = {"pair": [rows, rows], "named": {"a": rows, "b": rows}, "mode": None}
    named = {"named": {"a": c, "b": d}, "mode": "fast"}
    program = torch.export.export(Structured(), ([a, b],), named, dynamic_shapes=dynamic)
    save(program, folder, "structured")

    a, b, c, d, past, extra = (torch.randn(size) for size in (1, 4, 1, 4, 3, 4))
    dynamic = [[None, rows], Pair(None, rows), Dim.DYNAMIC(min=5, max=9), rows, rows]
    given = (Fields(a, b), Pair(c, d), 7, past)
    program = torch.export.export(Guarded(), given, {"extra": extra}, dynamic_shapes=dynamic)
    torch.export.save(program, folder / "guarded.pt2")
    package_pt2(folder / "named.pt2", exported_programs={"encoder": program})

    torch.save(nn.Linear(2, 2).state_dict(), folder / "state_dict.pt")
    torch.jit.trace(nn.Linear(2, 2), torch.ones(2)).save(folder / "torchscript.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
