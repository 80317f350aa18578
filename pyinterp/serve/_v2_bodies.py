"""The bodies of the Open Inference Protocol, with Triton's binary tensor extension.

Whatever is wrong with a request raises UsageError or Refusal.
"""

import math
from collections.abc import Buffer, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, field

import pyinterp
from pyinterp import Tensor
from pyinterp._errors import UsageError
from pyinterp._tenants.model import TensorSpec
from pyinterp._tensor.arrays import dtype_name, from_numpy, to_numpy
from pyinterp.serve._declared import Fields, read, wrong
from pyinterp.serve._json import Document, dumps, opening, parsed_bytes, read_array, write_values

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
MAX_DIMENSIONS = 32
# Two bytes of text may be a value, which is read as eight and then copied to its dtype.
_BYTES_PER_JSON_BYTE = 7

_DTYPES = {
    "BOOL": pyinterp.bool,
    "UINT8": pyinterp.uint8,
    "INT8": pyinterp.int8,
    "INT16": pyinterp.int16,
    "INT32": pyinterp.int32,
    "INT64": pyinterp.int64,
    "FP16": pyinterp.float16,
    "BF16": pyinterp.bfloat16,
    "FP32": pyinterp.float32,
    "FP64": pyinterp.float64,
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}
# The values of Triton's options that ask for nothing, which some clients always send.
_IDLE_OPTIONS: dict[str, tuple[object, ...]] = {
    "sequence_id": (0, ""),
    "sequence_start": (False,),
    "sequence_end": (False,),
    "priority": (0,),
    "timeout": (0,),
    "classification": (0,),
    "content_type": ("np",),  # MLServer's name for a plain tensor
}

type Size = Annotated[int, Meta(ge=0, lt=2**48)]


class _InputOptions(Fields):
    IDLE = _IDLE_OPTIONS

    binary_data_size: int | None = None


class _OutputOptions(Fields):
    IDLE = _IDLE_OPTIONS

    binary_data: bool | None = None


class _Input(Fields, forbid_unknown_fields=False):
    name: str
    datatype: str
    shape: Annotated[list[Size], Meta(max_length=MAX_DIMENSIONS)]
    data: Any = None  # See Document.
    parameters: _InputOptions = field(default_factory=_InputOptions)


class _Output(Fields, forbid_unknown_fields=False):
    name: str
    parameters: _OutputOptions = field(default_factory=_OutputOptions)


class _Body(Fields, forbid_unknown_fields=False):
    inputs: list[_Input]
    outputs: list[_Output] = field(default_factory=list)
    id: str | None = None
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class InferRequest:
    id: str | None
    inputs: dict[str, Tensor]
    outputs: dict[str, bool]  # Whether each is wanted in binary. Empty asks for all.
    binary: bool
    parameters: Mapping[str, Any]

    def params(self, declared: Collection[str]) -> dict[str, Any]:
        """The request params. A tenant may declare one that has the name of an option of Triton."""
        return {
            name: value
            for name, value in self.parameters.items()
            if value is not None and (name in declared or value not in _IDLE_OPTIONS.get(name, ()))
        }

    def check_outputs(self, available: Collection[str]) -> None:
        for name in self.outputs:
            if name not in available:
                has = ", ".join(available)
                raise UsageError(f"unknown output {name!r:.80}; the model has {has}")


def describe(specs: Mapping[str, TensorSpec]) -> list[dict[str, Any]]:
    return [
        {"name": name, "datatype": _datatype(name, spec.dtype), "shape": _sizes(spec)}
        for name, spec in specs.items()
    ]


def _datatype(name: str, dtype: pyinterp.dtype) -> str:
    if dtype not in _DATATYPES:
        raise UsageError(f"{name!r} is {dtype_name(dtype)}, for which the protocol has no datatype")
    return _DATATYPES[dtype]


def _sizes(spec: TensorSpec) -> list[int]:
    return [size if isinstance(size, int) else -1 for size in spec.shape]


def decode_request(
    body: Buffer,
    json_length: str | None,
    declared: Mapping[str, TensorSpec],
    max_json_bytes: int,
    reserve: Callable[[int], object] = lambda _: None,
) -> InferRequest:
    """`json_length` is the value of JSON_LENGTH_HEADER, which says where binary data starts.

    `reserve` is told how many bytes the decoding will take, before it takes them.
    """
    whole = memoryview(body)
    split = len(whole)
    if json_length is not None:
        split = int(json_length) if json_length.isdecimal() and len(json_length) < 20 else -1
        if not 0 <= split <= len(whole):
            raise UsageError(
                f"{JSON_LENGTH_HEADER} is {json_length!r:.40}, and the body has {len(whole)} bytes"
            )
    reserve(
        _BYTES_PER_JSON_BYTE * split
        + parsed_bytes(max_json_bytes, split)
        + 2 * (len(whole) - split)
    )
    if json_length is not None and split == 0:
        return _decode_raw(whole, declared)
    document, rest = Document(whole[:split], max_json_bytes), whole[split:]
    request = read(_Body, document.fields)
    binary = request.parameters.pop("binary_data_output", None)
    if not isinstance(binary, bool | None):
        raise wrong("parameters.binary_data_output", "must be true or false")

    inputs = {}
    for name, entry in _by_name("input", request.inputs).items():
        try:
            inputs[name], rest = _decode_tensor(entry, document.text_of(entry.data), rest)
        except ValueError as error:
            raise UsageError(f"input {name!r:.80}: {error}") from None
    if rest:
        raise UsageError(f"{len(rest)} bytes of binary data belong to no input")
    outputs = {
        name: bool(binary) if (own := entry.parameters.binary_data) is None else own
        for name, entry in _by_name("output", request.outputs).items()
    }
    return InferRequest(request.id, inputs, outputs, bool(binary), request.parameters)


def _decode_raw(body: memoryview, declared: Mapping[str, TensorSpec]) -> InferRequest:
    """A body that is one tensor's bytes and nothing else, so the model must tell its shape."""
    need = f"a raw binary request ({JSON_LENGTH_HEADER}: 0) needs a model that declares"
    if len(declared) != 1:
        raise UsageError(f"{need} one input; this one declares {len(declared)}")
    ((name, spec),) = declared.items()
    sizes = _sizes(spec)
    if sizes.count(-1) > 1:
        raise UsageError(f"{need} at most one variable size; {name!r} has shape {sizes}")
    step = math.prod(size for size in sizes if size != -1) * spec.dtype.itemsize
    shape = [len(body) // max(step, 1) if size == -1 else size for size in sizes]
    datatype = _datatype(name, spec.dtype)
    if math.prod(shape) * spec.dtype.itemsize != len(body):
        raise UsageError(f"{len(body)} bytes do not fit input {name!r}, {datatype} {sizes}")
    return InferRequest(None, {name: _from_bytes(body, spec.dtype, shape)}, {}, True, {})


def _by_name[E: (_Input, _Output)](kind: str, entries: list[E]) -> dict[str, E]:
    named = {}
    for entry in entries:
        if entry.name in named:
            raise UsageError(f"{kind} {entry.name!r:.80} is given twice")
        named[entry.name] = entry
    return named


def _decode_tensor(
    entry: _Input, data: memoryview | None, rest: memoryview
) -> tuple[Tensor, memoryview]:
    """The tensor, and the binary data that is left for the inputs after it."""
    datatype, shape, size = entry.datatype, entry.shape, entry.parameters.binary_data_size
    if datatype not in _DTYPES:
        raise UsageError(f"datatype {datatype!r:.40} is not one of {', '.join(_DTYPES)}")
    if math.prod(each or 1 for each in shape) >= 2**48:
        raise UsageError(f"shape {shape} is too large")
    dtype, count = _DTYPES[datatype], math.prod(shape)

    if size is None:
        if data is None:
            raise UsageError("'data' is missing")
        tensor, found = read_array(data, dtype, count)
        if found not in (shape, [count]):
            got = f"{found[0]} values" if len(found) == 1 else f"shape {found}"
            raise UsageError(f"shape {shape} needs {count} values, and 'data' has {got}")
        return tensor.view(shape), rest

    needed = count * dtype.itemsize
    if data is not None and read_array(data, dtype, 0)[1] != [0]:
        raise UsageError("it has both 'data' and 'binary_data_size'")
    if size != needed:
        raise UsageError(f"binary_data_size is {size}, and {datatype} {shape} needs {needed} bytes")
    if size > len(rest):
        raise UsageError(
            f"binary_data_size is {size}, and only {len(rest)} bytes are left in the body; "
            f"check {JSON_LENGTH_HEADER}"
        )
    return _from_bytes(rest[:size], dtype, shape), rest[size:]


def _from_bytes(data: memoryview, dtype: pyinterp.dtype, shape: list[int]) -> Tensor:
    raw = from_numpy(np.frombuffer(data, np.uint8).copy())
    return (raw.ne(0) if dtype == pyinterp.bool else raw.view(dtype)).view(shape)


class InferResponse:
    """An answer, to be written in pieces: those of its JSON, and then its binary data."""

    def __init__(self, tenant: str, request: InferRequest, outputs: Mapping[str, Tensor]) -> None:
        request.check_outputs(outputs)
        self._head = {"model_name": tenant} | ({} if request.id is None else {"id": request.id})
        wanted = request.outputs or dict.fromkeys(outputs, request.binary)
        self._outputs = [(name, outputs[name], binary) for name, binary in wanted.items()]

    @property
    def tensor_bytes(self) -> int:
        """The size of the outputs once they are contiguous, known before anything is copied."""
        return sum(_byte_count(tensor) for _, tensor, _ in self._outputs)

    def json_pieces(self) -> Iterator[bytes]:
        yield opening(self._head, "outputs")
        for index, (name, tensor, binary) in enumerate(self._outputs):
            if index:
                yield b","
            datatype, shape = _datatype(name, tensor.dtype), list(tensor.shape)
            entry = {"name": name, "datatype": datatype, "shape": shape}
            if binary:
                size = {"binary_data_size": _byte_count(tensor)}
                yield dumps(entry | {"parameters": size}).encode()
            else:
                yield opening(entry, "data")
                yield from write_values(tensor)
                yield b"]}"
        yield b"]}"

    def binary_pieces(self) -> Iterator[memoryview]:
        for _, tensor, binary in self._outputs:
            if binary:
                bits = tensor.view(pyinterp.int16) if tensor.dtype == pyinterp.bfloat16 else tensor
                # A copy, because the tenant may reuse an output's memory while this is sent.
                yield to_numpy(bits).flatten().view(np.uint8).data


def _byte_count(tensor: Tensor) -> int:
    return tensor.numel() * tensor.dtype.itemsize
