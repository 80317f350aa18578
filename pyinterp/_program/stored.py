"""The weights of a folder in format 2, which are in a safetensors file beside the graph."""

import math
from typing import IO, Any

import pyinterp
from pyinterp import _C, Tensor

from . import literals
from .safetensors import Entry, read_header

NARROW = (pyinterp.bfloat16, pyinterp.float16)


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
            header = read_header(file)
            dtypes = {}
            for name, (dtype, shape) in wanted.items():
                if (key := index[name]) is not None:
                    _check_entry(key, header.get(key), dtype, shape)
                    dtypes[key] = dtype
            _check_memory(sum(math.prod(header[k].shape) * t.itemsize for k, t in dtypes.items()))
            stored = {key: read_weight(file, header[key], dtype) for key, dtype in dtypes.items()}
    except FileNotFoundError:
        raise ValueError(f"its weights are in {path}, which is missing") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return {
        name: _frozen(None, dtype, shape) if (key := index[name]) is None else stored[key]
        for name, (dtype, shape) in wanted.items()
    }


def read_weight(file: IO[bytes], entry: Entry, dtype: pyinterp.dtype) -> Tensor:
    """One frozen weight, in the dtype in which the graph computes with it."""
    file.seek(entry.start)
    weight = _frozen(file.read, entry.dtype, entry.shape)
    return weight if entry.dtype == dtype else _C.widen_frozen(weight)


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
