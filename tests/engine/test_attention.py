"""What handlers see of a decoder's attention and its KV cache."""

import numpy as np
import pytest
from compatibility.format_1 import NAMES

import pyinterp
from pyinterp.nn.functional import scaled_dot_product_attention

from .helpers import finished, prompt

NOTING = """
@pyinterp.override("aten::scaled_dot_product_attention", where="*.1")
def attention(base, query, key, value, mask, **options):
    shapes = [tuple(each.shape) for each in (query, key, value, mask)]
    pyinterp.current_request().emit("seen", (shapes, options.get("enable_gqa")))
    return base(query, key, value, mask, **options)
"""


def test_a_handler_gets_the_filled_positions_and_the_cached_heads(start, llama):
    generation = finished(start(llama, NOTING), prompt(5), 2)
    assert generation.outputs["seen"] == [
        ([(1, 4, rows, 16), (1, 2, filled, 16), (1, 2, filled, 16), (1, 1, rows, filled)], True)
        for rows, filled in [(5, 5), (1, 6)]
    ]
    assert generation.bits == finished(start(llama), prompt(5), 2).bits


@pytest.mark.parametrize("layer", [0, 1])
def test_a_layer_that_runs_twice_writes_the_same_positions(start, llama, layer):
    source = f"""
@pyinterp.override_module("model.layers.{layer}")
def twice(base, hidden, *rest):
    base(hidden * 3, *rest)
    return base(hidden, *rest)
"""
    assert (
        finished(start(llama, source), prompt(40)).bits == finished(start(llama), prompt(40)).bits
    )


@pytest.mark.parametrize("name", NAMES)
def test_the_fitted_graph_answers_as_the_exported_one_and_makes_no_full_mask(folders, name):
    fitted = pyinterp.load_model(folders / name).program
    exported = pyinterp.load_program(folders / name / "model.pt2")
    # Gemma 2 caps its scores, so it spells attention out, over all positions.
    assert ("arange.default(384" in fitted.code) == (name == "gemma2")
    ours, theirs = fitted.instantiate(), exported.instantiate()
    for begin, end in [(0, 30), (30, 31), (31, 384)]:
        inputs = pyinterp.tensor([prompt(384)[begin:end]]), pyinterp.arange(begin, end)
        np.testing.assert_allclose(ours(*inputs), theirs(*inputs), atol=1e-5)


@pytest.mark.parametrize("dtype", [pyinterp.float32, pyinterp.bfloat16, pyinterp.float64])
@pytest.mark.parametrize(("heads", "features"), [(1, 64), (3, 20)])
def test_a_query_has_the_same_bits_beside_any_others(dtype, heads, features):
    pyinterp.manual_seed(0)
    query = pyinterp.randn(1, 2 * heads, 600, features).to(dtype)
    key, value = pyinterp.randn(2, 1, 2, 600, features).to(dtype)
    whole = scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
    visible = pyinterp.ones(600, 600, dtype=pyinterp.bool).tril()
    for begin, end in [(0, 1), (3, 50), (255, 256), (256, 257), (250, 263), (599, 600)]:
        operands = query[:, :, begin:end], key[:, :, :end], value[:, :, :end]
        part = scaled_dot_product_attention(*operands, visible[begin:end, :end], enable_gqa=True)
        assert part.equal(whole[:, :, begin:end])


@pytest.mark.parametrize(("features", "value_features"), [(16, 16), (48, 32), (192, 128)])
def test_attention_that_is_spelled_out_is_batch_invariant_too(features, value_features):
    pyinterp.manual_seed(0)
    query, key = pyinterp.randn(2, 1, 2, 1100, features)
    value = pyinterp.randn(1, 2, 1100, value_features)
    mask = pyinterp.full((1100, 1100), -3e38).triu(1)

    def attend(begin, end):
        scores = query[:, :, begin:end] @ key[:, :, :end].transpose(2, 3) + mask[begin:end, :end]
        return (scores / 8).softmax(-1) @ value[:, :, :end]

    whole = attend(0, 1100)
    for begin, end in [(0, 1), (4, 7), (20, 21), (3, 50), (250, 263), (600, 601), (1040, 1075)]:
        assert attend(begin, end).equal(whole[:, :, begin:end]), (begin, end)
