"""Format 2: a graph whose weights are in a safetensors file beside it."""

import io
import itertools

import numpy as np
import pytest
from safetensors.numpy import save_file

import pyinterp

from .archives import Graph, close, randn, write

TABLE = randn(4, 3).astype(np.float16)


@pytest.fixture
def path(tmp_path):
    """It adds up x @ table.T over its calls. `head` is tied to `table`."""
    graph, wide = Graph(), TABLE.astype(np.float32)
    graph.weight("table", wide)
    row = graph.call("linear", graph.input("x", 1, 3), graph.weight("head", wide))
    total = graph.call("add_.Tensor", graph.buffer("total", np.zeros((1, 4), np.float32)), row)
    graph.data.clear()
    index = {"table": "table", "head": "table", "total": None}
    save_file({"table": TABLE}, tmp_path / "model.safetensors")
    entries = graph.entries(total) | {"extra/pyinterp_weights.json": index}
    return write(tmp_path / "model.pt2", entries)


def test_weights_are_widened_and_tied_and_state_starts_as_zeros(path):
    program, x = pyinterp.load_program(path), randn(1, 3)
    instance = program.instantiate()
    for calls in (1, 2):
        close(instance(x), calls * x @ TABLE.astype(np.float32).T)
    assert program.weights["head"].data_ptr() == program.weights["table"].data_ptr()


def test_a_subinterpreter_loads_it(path):
    with pyinterp.Interpreter() as interpreter:
        program = interpreter.call(pyinterp.load_program, str(path))
    close(program.weights["head"], TABLE.astype(np.float32), 0)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"other": TABLE}, "lacks the weight 'table'"),
        ({"table": TABLE[:2]}, r"\[2, 3\], and the graph needs .* \[4, 3\]"),
        ({"table": TABLE.astype(np.float64)}, "float64"),
    ],
)
def test_another_models_weights_are_refused(path, tensors, message):
    save_file(tensors, path.with_suffix(".safetensors"))
    with pytest.raises(ValueError, match=message):
        pyinterp.load_program(path)


def test_a_file_of_any_other_length_is_refused(path):
    file = path.with_suffix(".safetensors")
    whole = file.read_bytes()
    for size in itertools.chain(range(len(whole)), [len(whole) + 1]):
        file.write_bytes((whole + b"\n")[:size])
        with pytest.raises(ValueError, match=r"model\.safetensors"):
            pyinterp.load_program(path)


def test_the_graph_alone_says_where_its_weights_are(path):
    with pytest.raises(ValueError, match="load it by its path"):
        pyinterp.load_program(io.BytesIO(path.read_bytes()))
    path.with_suffix(".safetensors").unlink()
    with pytest.raises(ValueError, match=r"model\.safetensors, which is missing"):
        pyinterp.load_program(path)
