"""Reading named tensors from safetensors and npz files."""

import io
import json
import math
import os
import re
from typing import Any

import pyinterp
from pyinterp import Tensor

MAX_HEADER_BYTES = 100_000_000  # The limit that the safetensors format sets.
_SAFETENSORS_DTYPES = {
    "BOOL": pyinterp.bool,
    "U8": pyinterp.uint8,
    "I8": pyinterp.int8,
    "I16": pyinterp.int16,
    "I32": pyinterp.int32,
    "I64": pyinterp.int64,
    "F16": pyinterp.float16,
    "BF16": pyinterp.bfloat16,
    "F32": pyinterp.float32,
    "F64": pyinterp.float64,
    "C64": pyinterp.complex64,
}


def load_weights(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Read a safetensors or npz file into frozen tensors, which interpreters share with no copy.

    `path` may also be a folder from `save_pretrained`, sharded or not, or its index. The data goes
    into the process's own memory, so the files may change afterwards. A file that is damaged, or
    in another format, raises ValueError.
    """
    path = os.fspath(path)
    if os.path.isdir(path):
        path = _file_in(path)
    return _read_shards(path) if path.lower().endswith(".json") else _read_file(path)


def _file_in(folder: str) -> str:
    """The index in a folder, or else its one file of weights."""
    names = sorted(os.listdir(folder))
    for usual in ("model.safetensors", "model.safetensors.index.json"):  # in transformers' order
        if usual in names:
            return os.path.join(folder, usual)
    found = [name for name in names if name.endswith(".safetensors.index.json")]
    found = found or [name for name in names if name.endswith(".safetensors")]
    if len(found) > 1:
        raise ValueError(f"{folder}: name one file, since it has several: {', '.join(found)}")
    if not found:
        pickles = any(name.endswith((".bin", ".pt", ".pth")) for name in names)
        hint = "; convert torch.save files with safetensors.torch.save_file" if pickles else ""
        raise ValueError(f"{folder}: it has no .safetensors file{hint}")
    if re.search(r"-\d+-of-0*([2-9]|[1-9]\d+)\.safetensors$", found[0]):
        raise ValueError(f"{folder}: {found[0]} is one shard of several, and there is no index")
    return os.path.join(folder, found[0])


def _read_shards(index: str) -> dict[str, Tensor]:
    with open(index, "rb") as file:
        try:
            document = json.load(file)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{index}: not valid JSON: {error}") from None
    homes = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(homes, dict) or not all(isinstance(home, str) for home in homes.values()):
        raise ValueError(f"{index}: an index needs a weight_map from tensors' names to files")
    paths = {home: os.path.join(os.path.dirname(index), home) for home in homes.values()}
    # All are looked for before any is read, which may take minutes.
    for home, path in paths.items():
        if os.path.basename(home) != home or not os.path.isfile(path):
            raise ValueError(f"{index}: it names the shard {home!r}, which is not beside it")
    shards = {home: _read_file(path) for home, path in paths.items()}
    for name, home in homes.items():
        if name not in shards[home]:
            raise ValueError(f"{index}: it puts tensor {name!r} in {home}, which lacks it")
    return {name: shards[home][name] for name, home in homes.items()}


def _read_file(path: str) -> dict[str, Tensor]:
    with open(path, "rb") as file:
        start = file.peek(9)[:9]
        is_zip = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
        try:
            if is_zip:
                return _read_npz(file)
            if start[8:] == b"{":
                return _read_safetensors(file)
            raise ValueError(f"not a safetensors or npz file: it starts with {start!r}")
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def _read_safetensors(file: io.BufferedReader) -> dict[str, Tensor]:
    size = os.fstat(file.fileno()).st_size
    header_size = int.from_bytes(file.read(8), "little")
    if header_size > MAX_HEADER_BYTES:
        raise ValueError(f"a header of {header_size} bytes is over the limit, {MAX_HEADER_BYTES}")
    data_start = 8 + header_size
    if data_start > size:
        raise ValueError(f"truncated: the header ends at byte {data_start}, the file at {size}")
    try:
        header = json.loads(file.read(header_size))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the safetensors header is not valid JSON: {error}") from None
    header.pop("__metadata__", None)

    # Check everything before reading anything, so that a bad file is refused at once.
    spans = sorted((*_span(name, entry), name) for name, entry in header.items())
    position = 0
    for begin, end, name in spans:
        if begin < position:
            raise ValueError(f"tensor {name!r} overlaps the one before it")
        if data_start + end > size:
            raise ValueError(
                f"truncated: tensor {name!r} ends at byte {data_start + end}, the file at {size}"
            )
        position = end

    tensors = {}
    for begin, end, name in spans:
        file.seek(data_start + begin)
        raw = pyinterp.ops.aten.empty([end - begin], dtype=pyinterp.uint8)
        if file.readinto(raw) != end - begin:
            raise ValueError(f"truncated while tensor {name!r} was being read")
        dtype = _SAFETENSORS_DTYPES[header[name]["dtype"]]
        flat = raw.ne(0) if dtype == pyinterp.bool else raw.view(dtype)
        tensors[name] = flat.view(header[name]["shape"]).freeze()
    return tensors


def _span(name: str, entry: Any) -> tuple[int, int]:
    """The byte range of a header entry, which must agree with its shape and dtype."""
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [begin, end]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, begin, end)
        ):
            if dtype not in _SAFETENSORS_DTYPES:
                known = ", ".join(_SAFETENSORS_DTYPES)
                raise ValueError(f"tensor {name!r} has dtype {dtype}; supported: {known}")
            if math.prod(size or 1 for size in shape) >= 2**60:
                raise ValueError(f"tensor {name!r} has a shape that is too large: {shape}")
            needed = math.prod(shape) * _SAFETENSORS_DTYPES[dtype].itemsize
            if end - begin != needed:
                raise ValueError(
                    f"tensor {name!r} has {end - begin} bytes, but {dtype} {shape} needs {needed}"
                )
            return begin, end
    raise ValueError(f"tensor {name!r} needs a valid dtype, shape and data_offsets in the header")


def _read_npz(file: io.BufferedReader) -> dict[str, Tensor]:
    import zipfile
    import zlib

    import numpy as np

    from pyinterp._tensor.arrays import from_numpy

    try:
        with np.load(file, allow_pickle=False) as archive:
            if any(not member.endswith(".npy") for member in archive.zip.namelist()):
                raise ValueError(
                    "a ZIP file, but not npz. Read a .pt2 with load_program, and convert a "
                    "torch.save file with safetensors.torch.save_file"
                )
            tensors = {}
            for name in archive.files:
                try:
                    tensors[name] = from_numpy(archive[name]).freeze()
                except ValueError as error:
                    raise ValueError(f"array {name!r}: {error}") from None
            return tensors
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"a truncated or damaged npz file: {error}") from None
