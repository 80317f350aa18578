"""Reading named tensors from safetensors and npz files."""

import io
import json
import os
import re

import pyinterp
from pyinterp import Tensor
from pyinterp._program.safetensors import read_header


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
    tensors = {}
    for name, entry in read_header(file).items():
        file.seek(entry.start)
        raw = pyinterp.ops.aten.empty([entry.nbytes], dtype=pyinterp.uint8)
        if file.readinto(raw) != entry.nbytes:
            raise ValueError(f"truncated while tensor {name!r} was being read")
        flat = raw.ne(0) if entry.dtype == pyinterp.bool else raw.view(entry.dtype)
        tensors[name] = flat.view(entry.shape).freeze()
    return tensors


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
