"""Exports models whose inputs and outputs are not a flat row of tensors.

Beside each are its inputs and PyTorch's outputs, under the names that a user should see.
"""

import collections
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from torch.export import Dim

OUT = Path(sys.argv[1])
Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="Pair")


def save(name, module, args, inputs, outputs, kwargs=None, **options):
    torch.export.save(torch.export.export(module, args, kwargs, **options), OUT / f"{name}.pt2")
    np.savez(OUT / f"{name}.inputs.npz", **inputs)
    np.savez(OUT / f"{name}.expected.npz", **outputs)


class WithPast(torch.nn.Module):
    def forward(self, x, past: list, scale=2):
        return x * scale + past[0], None, [past[1]["k"] - x]


class Repeats(torch.nn.Module):
    def forward(self, x, n: int):
        return {"rows": x.repeat(n, 1), "twice": n * 2}


class Bounds(torch.nn.Module):
    def forward(self, x, limits: Pair):
        return Pair(torch.maximum(x, limits.low), torch.minimum(x, limits.high))


torch.manual_seed(0)
with torch.no_grad():
    lstm, x, h, c = torch.nn.LSTM(3, 4), torch.randn(5, 1, 3), *torch.randn(2, 1, 1, 4)
    h, c = h.clone(), c.clone()
    y, (last_h, last_c) = lstm(x, (h, c))
    outputs = {"output_0": y, "output_1_0": last_h, "output_1_1": last_c}
    save("lstm", lstm, (x, (h, c)), {"input": x, "hx[0]": h, "hx[1]": c}, outputs)

    tower = {
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = hf.CLIPConfig(
        text_config=tower | {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 49},
        vision_config=tower | {"image_size": 8, "patch_size": 4},
    )
    clip = hf.CLIPModel(config).eval()
    inputs = {
        "input_ids": torch.tensor([[0, 7, 49], [0, 9, 49]]),
        "pixel_values": torch.randn(1, 3, 8, 8),
    }
    outputs = {}
    for key, value in clip(**inputs).items():
        inner = value.items() if isinstance(value, dict) else [(None, value)]
        outputs |= {f"{key}_{field}" if field else key: tensor for field, tensor in inner}
    save("clip", clip, (), inputs, outputs, kwargs=inputs)

    x, a, b = (torch.randn(3) for _ in range(3))
    first, _, (last,) = WithPast()(x, [a, {"k": b}])
    inputs = {"x": x, "past[0]": a, "past[1]['k']": b}
    save("list", WithPast(), (x, [a, {"k": b}], 2), inputs, {"output_0": first, "output_2_0": last})

    shapes = {"x": None, "n": Dim.DYNAMIC}
    save("int", Repeats(), (x, 3), {"x": x, "n": 5}, Repeats()(x, 5), dynamic_shapes=shapes)

    inputs = {"x": x, "limits['low']": a, "limits['high']": b}
    save("namedtuple", Bounds(), (x, Pair(a, b)), inputs, Bounds()(x, Pair(a, b))._asdict())
