"""Stores an exported folder's weights in int8 or int4."""

import json
from pathlib import Path
from typing import Any

from pyinterp import _C

from .folder import PROGRAM, WEIGHTS
from .loader import load_program
from .safetensors import DTYPES, read_header
from .stored import packed_name
from .ties import ties

DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def quantise_folder(folder: Path, precision: str) -> None:
    """Rewrites the file of weights, one weight at a time, as a tenant of `precision` packs them."""
    program, path = load_program(folder / PROGRAM), folder / WEIGHTS
    weights, unfinished = program.weights, path.with_suffix(".partial")
    with open(path, "rb") as source, open(unfinished, "wb") as target:
        entries = read_header(source)
        # The file has a tied weight under one of its names, and the graph may read another.
        keys = {name: key for tie in ties(program) for key in tie if key in entries for name in tie}
        packed: dict[str, tuple[str, bool, int]] = {}
        for name, format, transposed, nbytes in _C.quantised_weights(program, precision):
            packed.setdefault(keys.get(name, name), (format, transposed, nbytes))
        if not packed.keys() & entries.keys():
            raise ValueError(f"the model has no float32 matmul weights to store in {precision}")

        header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
        end = 0
        for key, (dtype, shape, _, nbytes) in entries.items():
            name, dtype_name = key, DTYPE_NAMES[dtype]
            if key in packed:
                format, transposed, nbytes = packed[key]
                name, dtype_name, shape = packed_name(key, format, transposed), "U8", [nbytes]
            start, end = end, end + nbytes
            header[name] = {"dtype": dtype_name, "shape": shape, "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        text += b" " * (-(8 + len(text)) % 64)
        target.write(len(text).to_bytes(8, "little") + text)
        for key, entry in entries.items():
            if key in packed:
                target.write(_C.packed_bytes(weights[key], *packed[key][:2]))
            else:
                source.seek(entry.start)
                target.write(source.read(entry.nbytes))
    unfinished.replace(path)
