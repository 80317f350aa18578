"""Writes an exported program as a graph in model.pt2 and its weights in model.safetensors."""

import io
import json
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from pyinterp._program.folder import CHECKPOINT_NAMES, PROGRAM, WEIGHT_INDEX, WEIGHTS
from pyinterp._program.safetensors import DTYPES

from .checkpoint import Checkpoint
from .plan import Tensors

DTYPE_NAMES = {
    getattr(torch, str(dtype).rpartition(".")[2]): name for name, dtype in DTYPES.items()
}


def save(
    exported: Any,
    folder: Path,
    checkpoint: Checkpoint,
    zeros: Collection[str],
    checkpoint_names: dict[str, str],
) -> None:
    """The weights named in `zeros` are not stored. It takes the weights out of `exported`."""
    index: dict[str, str | None] = dict.fromkeys(zeros)
    first_names: dict[object, str] = {}
    stored: Tensors = {}
    for table in (exported.state_dict, exported.constants):
        for name, weight in table.items():
            if name not in zeros:
                view = (weight.data_ptr(), weight.dtype, weight.shape, weight.stride())
                index[name] = first = first_names.setdefault(view, name)
                stored[first] = checkpoint.stored(weight).detach()
            empty = torch.empty(0, dtype=weight.dtype)
            is_parameter = isinstance(weight, torch.nn.Parameter)
            table[name] = torch.nn.Parameter(empty, weight.requires_grad) if is_parameter else empty
    _write_graph(
        exported, {WEIGHT_INDEX: index, CHECKPOINT_NAMES: checkpoint_names}, folder / PROGRAM
    )
    _write_weights(stored, folder / WEIGHTS)


def _write_graph(exported: Any, extras: dict[str, object], path: Path) -> None:
    # Stack traces are most of the graph's text, and hold the paths of the exporting machine.
    for module in exported.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)
    # In memory, since PyTorch's writer aborts the process when a write fails.
    plain = io.BytesIO()
    torch.export.save(exported, plain, extra_files={k: json.dumps(v) for k, v in extras.items()})
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)


def _write_weights(weights: Tensors, path: Path) -> None:
    """One weight at a time. The widest dtypes come first, which aligns every tensor."""
    names = sorted(weights, key=lambda name: -weights[name].itemsize)
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name in names:
        weight = weights[name]
        start, end = end, end + weight.nbytes
        dtype = DTYPE_NAMES[weight.dtype]
        header[name] = {"dtype": dtype, "shape": weight.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % 64)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(weights[name].contiguous().view(-1).view(torch.uint8).numpy())
