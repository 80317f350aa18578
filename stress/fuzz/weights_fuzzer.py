"""Fuzzes the safetensors reader with atheris. Arguments go to libFuzzer.

An input must be refused with a ValueError that names the file, or give the header's tensors with
the bytes that the header points at.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import atheris

import pyinterp

with atheris.instrument_imports(
    include=["pyinterp._tenants.weights", "pyinterp._program.safetensors"]
):
    from pyinterp._tenants import weights

CORPUS = Path(__file__).parents[2] / "build" / "fuzz" / "weights"
INPUT = tempfile.NamedTemporaryFile(suffix=".safetensors")
FILE, PATH = INPUT.fileno(), INPUT.name


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


SEEDS = [
    {},
    {"__metadata__": {"format": "pt"}, "w": entry("F32", [2, 2], 0, 16)},
    {"a": entry("BOOL", [3], 0, 3), "b": entry("BF16", [1, 2], 3, 7), "c": entry("I64", [], 8, 16)},
    {"none": entry("F16", [0, 4], 0, 0), "z": entry("C64", [1], 0, 8)},
    {"deep": entry("U8", [1] * 12, 5, 6), "\u00e9": entry("F64", [1, 1], 8, 16)},
    {"huge": entry("I8", [0, 2**31, 2**28], 16, 16)},
]


def as_file(data):
    """Most changes to a header change its length, so half of the inputs have that put right."""
    if data[:1] < b"\x80":
        header, _, rest = data[1:].partition(b"\n")
        return len(header).to_bytes(8, "little") + header + rest
    return data[1:]


def check(data):
    content = as_file(data)
    if content.startswith(b"PK"):
        return  # NumPy reads those.
    os.ftruncate(FILE, 0)
    os.pwrite(FILE, content, 0)
    try:
        tensors = weights.load_weights(PATH)
    except ValueError as error:
        assert str(error).startswith(PATH), error
        return
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    assert tensors.keys() == header.keys() - {"__metadata__"}
    for name, tensor in tensors.items():
        begin, end = header[name]["data_offsets"]
        expected = list(content[start + begin : start + end])
        if tensor.dtype == pyinterp.bool:
            expected = [int(byte != 0) for byte in expected]
        assert tensor.is_frozen and list(tensor.shape) == header[name]["shape"]
        assert not expected or tensor.reshape(-1).view(pyinterp.uint8).tolist() == expected


if __name__ == "__main__":
    CORPUS.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS):
        header = json.dumps(seed, separators=(",", ":")).encode()
        body = bytes(range(200, 216))
        (CORPUS / f"seed-{number}").write_bytes(b"\x00" + header + b"\n" + body)
        whole = len(header).to_bytes(8, "little") + header + body
        (CORPUS / f"seed-{number}-whole").write_bytes(b"\xff" + whole)
    options = ["-max_total_time=600", "-print_final_stats=1", f"-artifact_prefix={CORPUS}-"]
    atheris.Setup([sys.argv[0], *options, *sys.argv[1:], str(CORPUS)], check)
    atheris.Fuzz()
