"""The bodies of the Open Inference Protocol, with Triton's binary tensor extension.

Whatever is wrong with a request raises UsageError.
"""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import pyinterp
from pyinterp import Tensor
from pyinterp._tenants.model import TensorSpec, UsageError
from pyinterp._tensor.arrays import from_json, from_numpy, to_numpy

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
MAX_DIMENSIONS = 32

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
_JSON_TYPES = {str: "a string", list: "an array", dict: "an object", bool: "true or false"}
_REQUIRED: Any = object()


@dataclass(frozen=True)
class InferRequest:
    id: str | None
    inputs: dict[str, Tensor]
    outputs: dict[str, bool]  # Whether each is wanted in binary. Empty asks for all.
    binary: bool

    def check_outputs(self, available: Collection[str]) -> None:
        for name in self.outputs:
            if name not in available:
                has = ", ".join(available)
                raise UsageError(f"unknown output {name!r:.80}; the model has {has}")


def describe(specs: Mapping[str, TensorSpec]) -> list[dict[str, object]]:
    return [
        {
            "name": name,
            "datatype": _DATATYPES[spec.dtype],
            "shape": [size if isinstance(size, int) else -1 for size in spec.shape],
        }
        for name, spec in specs.items()
    ]


def parse_object(body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the body is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise UsageError("the body must be a JSON object")
    return document


def get[T](parent: Mapping[str, Any], key: str, kind: type[T], default: T = _REQUIRED) -> T:
    """A field of a JSON object. Generated clients send null for an optional field left out."""
    value = parent.get(key)
    if value is None:
        if default is _REQUIRED:
            raise UsageError(f"'{key}' is missing")
        return default
    if type(value) is not kind:
        raise UsageError(f"'{key}' must be {_JSON_TYPES.get(kind, 'an integer')}: {value!r:.40}")
    return value


def decode_request(body: bytes, json_length: str | None) -> InferRequest:
    """`json_length` is the value of JSON_LENGTH_HEADER, which says where binary data starts."""
    split = len(body)
    if json_length is not None:
        split = int(json_length) if json_length.isdecimal() and len(json_length) < 20 else -1
        if not 0 <= split <= len(body):
            raise UsageError(
                f"{JSON_LENGTH_HEADER} is {json_length!r:.40}, and the body has {len(body)} bytes"
            )
    document, rest = parse_object(body[:split]), memoryview(body)[split:]
    binary = get(get(document, "parameters", dict, {}), "binary_data_output", bool, False)

    inputs = {}
    for name, entry in _by_name("input", get(document, "inputs", list)).items():
        try:
            inputs[name], rest = _decode_tensor(entry, rest)
        except (UsageError, ValueError) as error:
            raise UsageError(f"input {name!r:.80}: {error}") from None
    if rest:
        raise UsageError(f"{len(rest)} bytes of binary data belong to no input")
    outputs = {
        name: get(get(entry, "parameters", dict, {}), "binary_data", bool, binary)
        for name, entry in _by_name("output", get(document, "outputs", list, [])).items()
    }
    request_id = None if document.get("id") is None else get(document, "id", str)
    return InferRequest(request_id, inputs, outputs, binary)


def _by_name(kind: str, entries: list[Any]) -> dict[str, dict[str, Any]]:
    named = {}
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
            raise UsageError(f"{kind}s[{index}] must be an object whose 'name' is a string")
        if entry["name"] in named:
            raise UsageError(f"{kind} {entry['name']!r:.80} is given twice")
        named[entry["name"]] = entry
    return named


def _decode_tensor(entry: Mapping[str, Any], rest: memoryview) -> tuple[Tensor, memoryview]:
    """The tensor, and the binary data that is left for the inputs after it."""
    datatype, shape = get(entry, "datatype", str), get(entry, "shape", list)
    if datatype not in _DTYPES:
        raise UsageError(f"datatype {datatype!r:.40} is not one of {', '.join(_DTYPES)}")
    if len(shape) > MAX_DIMENSIONS:
        raise UsageError(f"'shape' has {len(shape)} dimensions; the limit is {MAX_DIMENSIONS}")
    if not all(type(size) is int and size >= 0 for size in shape):
        raise UsageError(f"'shape' must hold integers that are not negative: {shape!r:.80}")
    if math.prod(size or 1 for size in shape) >= 2**48:
        raise UsageError(f"shape {shape!r:.80} is too large")
    dtype, count = _DTYPES[datatype], math.prod(shape)

    parameters = get(entry, "parameters", dict, {})
    if "binary_data_size" not in parameters:
        tensor = from_json(get(entry, "data", list), dtype)
        if list(tensor.shape) not in (shape, [count]):
            got = f"{tensor.numel()} values" if tensor.dim() == 1 else f"shape {list(tensor.shape)}"
            raise UsageError(f"shape {shape} needs {count} values, and 'data' has {got}")
        return tensor.view(shape), rest

    size, needed = get(parameters, "binary_data_size", int), count * dtype.itemsize
    if entry.get("data"):
        raise UsageError("it has both 'data' and 'binary_data_size'")
    if size != needed:
        raise UsageError(f"binary_data_size is {size}, and {datatype} {shape} needs {needed} bytes")
    if size > len(rest):
        raise UsageError(
            f"binary_data_size is {size}, and only {len(rest)} bytes are left in the body; "
            f"check {JSON_LENGTH_HEADER}"
        )
    raw = from_numpy(np.frombuffer(rest[:size], np.uint8).copy())
    return (raw.ne(0) if datatype == "BOOL" else raw.view(dtype)).view(shape), rest[size:]


def encode_response(
    model_name: str, request: InferRequest, outputs: Mapping[str, Tensor]
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON part if binary data follows."""
    request.check_outputs(outputs)
    entries, blobs = [], []
    for name, binary in (request.outputs or dict.fromkeys(outputs, request.binary)).items():
        tensor = outputs[name]
        entry = {"name": name, "datatype": _DATATYPES[tensor.dtype], "shape": list(tensor.shape)}
        if binary:
            bits = tensor.view(pyinterp.int16) if tensor.dtype == pyinterp.bfloat16 else tensor
            blobs.append(to_numpy(bits).tobytes())
            entries.append(_dumps(entry | {"parameters": {"binary_data_size": len(blobs[-1])}}))
        else:
            entries.append(_dumps_with_array(entry, "data", _numbers(tensor)))
    head = {"model_name": model_name} | ({} if request.id is None else {"id": request.id})
    text = _dumps_with_array(head, "outputs", iter(entries)).encode()
    return b"".join([text, *blobs]), len(text) if blobs else None


_dumps = json.JSONEncoder(separators=(",", ":")).encode


def _dumps_with_array(fields: Mapping[str, object], key: str, items: Iterator[str]) -> str:
    return f'{_dumps(fields)[:-1]},"{key}":[{",".join(items)}]}}'


def _numbers(tensor: Tensor) -> Iterator[str]:
    """In pieces, because one call of the encoder keeps the GIL from the event loop throughout."""
    flat, step = to_numpy(tensor).reshape(-1), 4096
    for start in range(0, flat.size, step):
        yield _dumps(flat[start : start + step].tolist())[1:-1]
