"""Reading the files of inputs and of text that the commands take."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyinterp import Tensor
from pyinterp._errors import UsageError
from pyinterp._tenants.model import Model
from pyinterp._tenants.signature import TensorSpec
from pyinterp._tenants.weights import load_weights
from pyinterp._tensor.arrays import from_json


def read_inputs(path: Path, model: Model) -> dict[str, Tensor]:
    try:
        inputs = _read_json(path, model) if path.suffix.lower() == ".json" else load_weights(path)
    except ValueError as error:
        known = path.suffix.lower() in (".json", ".npz", ".safetensors")
        hint = "" if known else "; the name of a JSON file must end in .json"
        raise UsageError(f"{error}{hint}") from None
    try:
        model.check(inputs)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return inputs


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: a text file must be saved as UTF-8 ({error})") from None
    if not text.strip():
        raise UsageError(f"{path}: it has no text")
    return text


def read_lines(path: Path) -> list[str]:
    return [line.rstrip() for line in read_text(path).split("\n") if line.strip()]


def _read_json(path: Path, model: Model) -> dict[str, Tensor]:
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError(f'{path}: expected an object of named inputs, such as {{"x": [1, 2]}}')
    inputs = {}
    for argument, value in document.items():
        for name, data in _named_parts(argument, value, model):
            try:
                inputs[name] = _tensor(data, model.inputs.get(name))
            except ValueError as error:
                raise ValueError(f"{path}: input {name!r}: {error}") from None
    return inputs


def _named_parts(name: str, data: Any, model: Model) -> Iterator[tuple[str, Any]]:
    """Splits `past` into `past[0]` and `past[1]`, if the model's inputs have such names."""
    has_parts = any(declared.startswith(f"{name}[") for declared in model.inputs)
    if not has_parts or not isinstance(data, list | dict):
        yield name, data
        return
    for key, item in data.items() if isinstance(data, dict) else enumerate(data):
        yield from _named_parts(f"{name}[{key!r}]", item, model)


def _tensor(data: Any, spec: TensorSpec | None) -> Tensor:
    if spec is None:
        return from_json(data)
    tensor = from_json(data, spec.dtype)
    if tensor.numel() or tensor.dim() >= len(spec.shape):
        return tensor
    # JSON cannot write the sizes inside an empty list. Those that may vary are taken to be 0.
    written = tensor.shape[:-1]
    rest = [max(size, 0) if isinstance(size, int) else 0 for size in spec.shape[len(written) :]]
    return tensor.reshape([*written, *rest]) if 0 in rest else tensor


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{name!r} appears {count} times")
    return dict(pairs)
