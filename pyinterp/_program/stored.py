"""The weights of a folder in format 2, which are in a safetensors file beside the graph.

Large float32 ones stay in the file until used (csrc/kernels/ops/linalg/stored_weight.h).
"""

import itertools
import math
from typing import IO, Any

import pyinterp
from pyinterp import _C, Tensor

from . import literals
from .safetensors import Entry, read_header

NARROW = (pyinterp.bfloat16, pyinterp.float16)
QUANTISED = ("int8", "int4")


def read_weights(
    path: str, index: dict[str, str | None], records: dict[str, Any]
) -> dict[str, Tensor]:
    """`index` is as folder.WEIGHT_INDEX says, and `records` has the graph's dtypes and shapes."""
    wanted = {
        name: (literals.dtype(record["dtype"]), [size["as_int"] for size in record["sizes"]])
        for name, record in records.items()
    }
    try:
        with open(path, "rb") as file:
            tensors = {key: wanted[name] for name in wanted if (key := index[name]) is not None}
            stored = _read_file(file, path, tensors)
    except FileNotFoundError:
        raise ValueError(f"its weights are in {path}, which is missing") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return {
        name: _frozen(None, dtype, shape) if (key := index[name]) is None else stored[key]
        for name, (dtype, shape) in wanted.items()
    }


def packed_name(key: str, format: str, transposed: bool) -> str:
    """What the file calls a quantised matrix, which is (n, k) if transposed and else (k, n)."""
    return f"{key}:{format}" if transposed else f"{key}:{format}:kn"


def _read_file(
    file: IO[bytes], path: str, wanted: dict[str, tuple[pyinterp.dtype, list[int]]]
) -> dict[str, Tensor]:
    header = read_header(file)
    layouts: dict[str, tuple[Any, ...]] = {}  # of those that are float32 in the graph
    at_once = []
    for key, (dtype, shape) in wanted.items():
        if dtype == pyinterp.float32 and (packed := _packed_layout(key, header)):
            layouts[key] = (*packed, shape)
            continue
        _check_entry(key, header.get(key), dtype, shape)
        entry = header[key]
        if dtype == pyinterp.float32 and entry.nbytes:
            layouts[key] = (entry.start, entry.nbytes, entry.dtype, None, True, shape)
        if key not in layouts or not _stays_in_file(shape):
            at_once.append(key)
    _check_memory(sum(math.prod(wanted[key][1]) * wanted[key][0].itemsize for key in at_once))

    in_file = _C.weights_in_file(file.fileno(), path, list(layouts.values()))
    tensors = dict(zip(layouts, in_file, strict=True))
    for key in at_once:
        if key in tensors:
            tensors[key] = _C.copy_of_weight(tensors[key])
        else:
            file.seek(header[key].start)
            tensors[key] = _frozen(file.read, *wanted[key])
    return tensors


def _packed_layout(key: str, header: dict[str, Entry]) -> tuple[Any, ...] | None:
    for format, transposed in itertools.product(QUANTISED, (True, False)):
        if entry := header.get(packed_name(key, format, transposed)):
            return entry.start, entry.nbytes, pyinterp.float32, format, transposed
    return None


def _stays_in_file(shape: list[int]) -> bool:
    """Matrices do, and stacks of them as large as a layer's experts."""
    return math.prod(shape) >= {2: 1 << 16, 3: 1 << 24}.get(len(shape), math.inf)


def _frozen(read: Any, dtype: pyinterp.dtype, shape: list[int]) -> Tensor:
    """With None for `read` it is zeros, which take no memory."""
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    return _C.read_frozen(read, math.prod(shape) * dtype.itemsize, [(dtype, shape, strides, 0)])[0]


def _check_entry(key: str, entry: Entry | None, dtype: pyinterp.dtype, shape: list[int]) -> None:
    if entry is None:
        raise ValueError(f"it lacks the weight {key!r}")
    widens = entry.dtype in NARROW and dtype == pyinterp.float32
    if entry.shape != shape or not (entry.dtype == dtype or widens):
        raise ValueError(
            f"weight {key!r} is {entry.dtype} {entry.shape}, and the graph needs {dtype} {shape}"
        )


def _check_memory(total: int) -> None:
    if total > (memory := _C.usable_memory()):
        raise MemoryError(f"the weights take {total} bytes, and the limit is {memory}")
