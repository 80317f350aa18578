"""Fuzzes the server's request decoders by mutating seeds, with Python's json module as the oracle.

A decoder may accept a body or refuse it with a client's error. Any other exception is a fault, and
so is a tensor whose values differ from those that json reads.
"""

import argparse
import gzip
import json
import random
import struct
import sys
import time
import zlib
from collections import Counter

import numpy as np
from starlette.exceptions import HTTPException

import pyinterp
from pyinterp._errors import UsageError
from pyinterp._tenants.model import TensorSpec
from pyinterp._tensor.arrays import from_json, to_numpy
from pyinterp.serve import _openai_bodies as bodies
from pyinterp.serve._declared import read
from pyinterp.serve._http import expand
from pyinterp.serve._json import Document
from pyinterp.serve._v2_bodies import InferResponse, decode_request

LIMIT = 2**16
DECLARED = {"x": TensorSpec(pyinterp.float32, ("rows", 2))}
WORDS = [
    *'[ ] { } , : " \\ \\u0061 \\ud800 - . e E+ 0 -0 1e999 1e-999 null true false NaN'.split(),
    *'-Infinity 255 256 65520 3.5e38 9223372036854775808 "data": "shape": "parameters":'.split(),
    *'"BOOL" "UINT8" "INT64" "BF16" "FP16" "binary_data_size": [] {} [[]] ""'.split(),
    " ",
    "[" * 40,
    "9" * 400,
]
VALUES = [None, True, 0, -1, 1, 2**63, 0.5, float("nan"), "", "a\ud800", [], {}, [[]], [1], ["a"]]


def tensor(name: str, datatype: str, shape: list[int], **rest: object) -> dict[str, object]:
    return {"name": name, "datatype": datatype, "shape": shape, **rest}


TENSOR_SEEDS = [
    ({"inputs": [tensor("x", "FP32", [2, 2], data=[[1, -2.5], [3e-8, 4e20]])], "id": "a"}, b""),
    ({"inputs": [tensor("x", "INT8", [3], data=[-128, 127, 2.0])]}, b""),
    ({"inputs": [tensor("x", "INT64", [], data=[-(2**63)])], "outputs": [{"name": "x"}]}, b""),
    (
        {"inputs": [tensor("a", "BOOL", [2], data=[True, 0]), tensor("b", "FP64", [0], data=[])]},
        b"",
    ),
    ({"inputs": [tensor("x", "BF16", [1, 1, 2], data=[[[0.1, 7]]])]}, b""),
    (
        {
            "inputs": [tensor("x", "FP16", [2], parameters={"binary_data_size": 4})],
            "parameters": {"binary_data_output": True, "priority": 0},
        },
        struct.pack("<2e", 1, 2),
    ),
]
SAMPLING = {"model": "m", "max_tokens": 4, "temperature": 0.5, "top_p": 1, "seed": 1, "stop": ["a"]}
SAMPLING |= {"n": 2, "logit_bias": {"7": -1}, "params": {"a": [1]}, "best_of": 1, "user": "u"}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "é"}], "name": "n"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
]
TEXT_SEEDS = [
    (bodies.Completion, SAMPLING | {"prompt": ["a", "b"], "echo": True, "logprobs": 1}),
    (bodies.Completion, SAMPLING | {"prompt": [1], "structured_outputs": {"regex": "a"}}),
    (bodies.Chat, SAMPLING | {"messages": CHAT, "response_format": SCHEMA, "tool_choice": "none"}),
    (
        bodies.Chat,
        SAMPLING | {"messages": CHAT, "stream": True, "stream_options": {"include_usage": True}},
    ),
    (bodies.Embedding, {"model": "m", "input": [[1, 2]], "encoding_format": "float"}),
    (bodies.Rerank, {"model": "m", "query": "q", "documents": ["a", {"text": "b"}], "top_n": 1}),
    (bodies.Tokenize, {"model": "m", "messages": CHAT}),
]


def with_another_value(rng: random.Random, value: object) -> object:
    """Random bytes seldom stay JSON, so this reaches the checks that come after parsing."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(VALUES)
    changed = value.copy()
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    changed[key] = with_another_value(rng, value[key])
    return changed


def mutated(rng: random.Random, data: bytes) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        start, source = (rng.randrange(len(changed) + 1) for _ in range(2))
        word = rng.choice(WORDS).encode()
        insert = rng.choice([b"", word, word, rng.randbytes(1), changed[source : source + 12]])
        changed[start : start + rng.choice([0, 1, 1, 2, 8])] = insert
    return bytes(changed)


def mutated_json(rng: random.Random, seed: object) -> bytes:
    value = with_another_value(rng, seed) if rng.random() < 0.4 else seed
    return mutated(rng, json.dumps(value).encode())


def check_tensors(text: bytes, binary: bytes, json_length: str | None) -> None:
    request = decode_request(text + binary, json_length, DECLARED, LIMIT)
    answer = InferResponse("t", request, request.inputs)
    json.loads(b"".join(answer.json_pieces()))
    list(answer.binary_pieces())
    if binary or json_length is not None:
        return
    try:
        entries = json.loads(text)["inputs"]
    except ValueError:
        # The decoder does not look inside an array that nothing uses.
        assert len(Document(text, LIMIT)._arrays) > len(request.inputs), "accepted invalid JSON"
        return
    for entry in entries:
        got = request.inputs[entry["name"]]
        if got.numel():
            expected = from_json(entry["data"], got.dtype).view(got.shape)
            assert np.array_equal(to_numpy(got), to_numpy(expected), equal_nan=True)


def check_text(kind: type[bodies.Body], body: bytes, encoding: str | None) -> None:
    fields = Document(expand(body, encoding, LIMIT), LIMIT).fields
    request = read(kind, fields)
    for method in "prompts", "options", "texts", "arguments":
        if hasattr(request, method):
            getattr(request, method)()


def next_case(rng: random.Random) -> tuple:
    if rng.random() < 0.7:
        seed, binary = rng.choice(TENSOR_SEEDS)
        text = mutated_json(rng, seed)
        usual = str(len(text)) if binary else None
        length = usual if rng.random() < 0.9 else rng.choice(["0", "7", "-1", "²", "9" * 30])
        return check_tensors, text, binary and mutated(rng, binary), length
    kind, seed = rng.choice(TEXT_SEEDS)
    body, encoding = mutated_json(rng, seed), rng.choice([None, None, None, "gzip", "deflate"])
    if encoding:
        body = mutated(rng, (gzip if encoding == "gzip" else zlib).compress(body))
    return check_text, kind, body, encoding


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=random.randrange(2**24))
    options = parser.parse_args()
    rng, outcomes = random.Random(options.seed), Counter()
    end = time.monotonic() + options.seconds
    while time.monotonic() < end:
        check, *arguments = next_case(rng)
        try:
            check(*arguments)
            outcomes["accepted"] += 1
        except UsageError, HTTPException:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {options.seed}: {check.__name__}{tuple(arguments)!r}")
            raise
    print(f"seed {options.seed}: {outcomes.total()} runs, {dict(outcomes)}, no fault")
    return 0


if __name__ == "__main__":
    sys.exit(main())
