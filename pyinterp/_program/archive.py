"""The ZIP file that torch.export.save writes. Nothing in it is ever unpickled."""

import json
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyinterp
from pyinterp import _C

from . import literals
from .folder import CHECKPOINT_NAMES, WEIGHT_INDEX

MAX_JSON_BYTES = 128 << 20
# The folder that holds a program, and its name. macOS adds files whose names start with a dot.
PROGRAM = re.compile(r"(.*/)models/([^./][^/]*)\.json", re.DOTALL)
SAVE_IT = "write one with torch.export.save(torch.export.export(model, inputs), path)"
OLD_FORMAT = "the format of PyTorch 2.8 or older, whose weights are pickled; export it again"
# Other files that PyTorch writes, each known by the end of an entry's name.
OTHER_FORMATS = {
    "constants.pkl": f"this is a TorchScript file, not an exported program; {SAVE_IT}",
    "data.pkl": f"this is a pickle from torch.save, not an exported program; {SAVE_IT}",
    "serialized_exported_program.json": f"this is {OLD_FORMAT}",
    ".so": f"this is a compiled AOTInductor package, which has no graph; {SAVE_IT}",
}


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        file.seek(0)
        start = file.read(2)
        if start == b"PK":
            raise ValueError(f"the archive is truncated or damaged ({error})") from None
        kind = "a pickle, as an old torch.save writes" if start[:1] == b"\x80" else "not a ZIP file"
        raise ValueError(f"this is {kind}, so it is no exported program; {SAVE_IT}") from None


class Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._entries = {"/" + info.filename.replace("\\", "/"): info for info in file.infolist()}
        self._root, self._name = self._find_program()
        if self._has(f"data/weights/{self._name}.pt"):
            raise ValueError(f"this is {OLD_FORMAT}")
        if self._has("byteorder") and self._read("byteorder").strip() != sys.byteorder.encode():
            raise ValueError(f"the archive's byte order is not this machine's ({sys.byteorder})")

    def model(self) -> Any:
        return self._json(f"models/{self._name}.json")

    def weight_index(self) -> Any:
        """None unless the weights are in a file of their own."""
        name = f"extra/{WEIGHT_INDEX}"
        return self._json(name) if self._has(name) else None

    def checkpoint_names(self) -> dict[str, str]:
        name = f"extra/{CHECKPOINT_NAMES}"
        names = self._json(name) if self._has(name) else {}
        return {ours: str(theirs) for ours, theirs in names.items()}

    def tensors(self, names: list[str]) -> dict[str, pyinterp.Tensor]:
        """Reads each entry once, into frozen storage that all the tensors in it share."""
        records = {
            name: (f"data/{folder}/{record['path_name']}", record)
            for folder in ("weights", "constants")
            for name, record in self._config(folder).items()
        }
        layouts: dict[str, dict[str, Any]] = {}
        for name in names:
            if name not in records:
                raise ValueError(f"the graph needs the weight '{name}', which the archive lacks")
            entry, record = records[name]
            layouts.setdefault(entry, {})[name] = _layout(name, record, self._info(entry).file_size)
        total = sum(self._info(entry).file_size for entry in layouts)
        memory = _C.usable_memory()
        if total > memory:
            raise MemoryError(f"the weights take {total} bytes, and the limit is {memory}")

        tensors: dict[str, pyinterp.Tensor] = {}
        for entry, views in layouts.items():
            info = self._info(entry)
            with self._open(info) as data:
                read = _C.read_frozen(data.read, info.file_size, list(views.values()))
            tensors.update(zip(views, read, strict=True))
        return tensors

    def _find_program(self) -> tuple[str, str]:
        """The only program, or among several the one with the name that torch.export.save gives."""
        found = [(m[1], m[2]) for name in self._entries if (m := PROGRAM.fullmatch(name))]
        found = [(root, name) for root, name in found if name == "model"] or found
        if len(found) > 1:
            names = ", ".join(name for _, name in found)
            raise ValueError(
                f"the archive holds {len(found)} programs ({names:.200}); save each in its own file"
            )
        if found:
            return found[0]
        for ending, message in OTHER_FORMATS.items():
            if any(name.endswith(ending) for name in self._entries):
                raise ValueError(message)
        raise ValueError(f"the archive has no models/model.json; {SAVE_IT}")

    def _config(self, folder: str) -> Any:
        return self._json(f"data/{folder}/{self._name}_{folder}_config.json")["config"]

    @contextmanager
    def _open(self, info: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        try:
            with self._file.open(info) as data:
                yield data
        except MemoryError, NotImplementedError, ValueError:
            raise
        except Exception as error:  # Each method of compression has its own class of error.
            raise ValueError(f"the archive is truncated or damaged ({error})") from None

    def _has(self, name: str) -> bool:
        return self._root + name in self._entries

    def _info(self, name: str) -> zipfile.ZipInfo:
        if not self._has(name):
            raise ValueError(f"the archive lacks {name}")
        return self._entries[self._root + name]

    def _read(self, name: str) -> bytes:
        info = self._info(name)
        if info.file_size > MAX_JSON_BYTES:
            raise ValueError(f"{name} has {info.file_size} bytes; the limit is {MAX_JSON_BYTES}")
        with self._open(info) as data:
            return data.read(info.file_size)

    def _json(self, name: str) -> Any:
        try:
            return json.loads(self._read(name))
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{name} is not valid JSON: {error}") from None


def _layout(name: str, record: Any, available: int) -> tuple[Any, list[int], list[int], int]:
    """A weight's dtype, shape, strides and offset, which must fit in `available` bytes."""
    if record["use_pickle"]:
        raise NotImplementedError(
            f"'{name}' is pickled (a tensor subclass or a custom object), and is never unpickled. "
            "If torchao quantised the model, call torchao.utils.unwrap_tensor_subclass(model) "
            "before exporting it"
        )
    meta = record["tensor_meta"]
    literals.layout(meta["layout"])
    dtype = literals.dtype(meta["dtype"])
    shape = [size["as_int"] for size in meta["sizes"]]
    strides = [stride["as_int"] for stride in meta["strides"]]
    offset = meta["storage_offset"]["as_int"]
    text = f"weight '{name}' has shape {shape}, strides {strides} and offset {offset}"
    if len(shape) != len(strides) or min([offset, *shape, *strides]) < 0:
        raise ValueError(f"{text}, which is not a layout")
    if 0 in shape:
        return dtype, shape, strides, 0
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    needed = (last + 1) * dtype.itemsize
    if needed > available:
        raise ValueError(f"{text}, so it needs {needed} bytes; its entry has {available}")
    return dtype, shape, strides, offset
