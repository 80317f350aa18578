"""The reader and writer of tensors' data, against Python's json module."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pyinterp
from pyinterp._tensor.arrays import from_numpy, to_numpy
from pyinterp.serve._json import Document, read_array, write_values

DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64".split()
ARRAYS = arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(max_dims=3, max_side=3))


@settings(deadline=None)
@given(ARRAYS, st.sampled_from([None, 1]))
def test_arrays_read_as_json_wrote_them(array, indent):
    text = json.dumps(array.tolist(), indent=indent).encode()
    tensor, shape = read_array(memoryview(text), getattr(pyinterp, array.dtype.name), array.size)
    np.testing.assert_array_equal(to_numpy(tensor).reshape(shape), array, strict=True)


@settings(deadline=None)
@given(ARRAYS)
def test_json_reads_what_is_written(array):
    text = b"[" + b"".join(write_values(from_numpy(array))) + b"]"
    assert repr(json.loads(text)) == repr(array.reshape(-1).tolist())


@pytest.mark.parametrize("word", "+1 .5 1. 1e 0x1 - --1 1_0 inf nan null true {} 1é".split())
def test_what_is_no_json_number_is_refused(word):
    with pytest.raises(ValueError, match="is not a value of type float32"):
        read_array(memoryview(f"[{word}]".encode()), pyinterp.float32, 1)


@pytest.mark.parametrize("word", [str(2**63), str(-(2**63) - 1), "1e19", "1e999"])
def test_an_integer_never_wraps(word):
    with pytest.raises(ValueError, match="out of range for int64"):
        read_array(memoryview(f"[{word}]".encode()), pyinterp.int64, 1)


def test_only_the_data_of_tensors_is_cut_out_of_a_document():
    fields = {"data": [1], "id": '\\"data":[', "inputs": [{"name": "data", "data": [2, "]"]}]}
    document = Document(json.dumps(fields).encode(), 1000)
    (entry,) = document.fields["inputs"]
    assert bytes(document.text_of(entry["data"])) == b'[2, "]"]'
    entry["data"] = [2, "]"]
    assert document.fields == fields
