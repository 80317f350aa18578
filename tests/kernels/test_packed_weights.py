"""A frozen weight is packed once for the process, and no interpreter can tell."""

import contextlib
import mmap
from pathlib import Path

import numpy as np
import pytest

import pyinterp

aten = pyinterp.ops.aten
SIDE = 3072
WEIGHT_BYTES = 4 * SIDE * SIDE  # Large enough to go straight back to the system when freed.


def resident_weights():
    """The memory of the process, with one weight as the unit."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * mmap.PAGESIZE / WEIGHT_BYTES


def normal(*shape):
    return pyinterp.tensor(np.random.default_rng(0).standard_normal(shape, np.float32))


@pytest.fixture
def tenants():
    with contextlib.ExitStack() as stack:
        group = [stack.enter_context(pyinterp.Interpreter()) for _ in range(4)]
        for tenant in group:
            tenant.exec("import pyinterp; aten = pyinterp.ops.aten")
        yield group


def test_tenants_that_start_together_share_one_packed_copy(tenants):
    x, weight = normal(4, SIDE), normal(SIDE, SIDE)
    expected = aten.linear(x, weight).tolist()
    weight = weight.freeze()
    before = resident_weights()
    futures = [tenant.submit(aten.linear, x, weight) for tenant in tenants]
    results = [future.result() for future in futures]
    assert resident_weights() - before == pytest.approx(1, abs=0.4)
    assert all(result.tolist() == expected for result in results)


def test_other_views_of_a_packed_weight_get_no_copy():
    x, weight = normal(4, SIDE), normal(SIDE, SIDE)
    views = [lambda w: w.t(), lambda w: w, lambda w: w[:, 16:], lambda w: w[1:].t()]
    expected = [aten.mm(x, view(weight)).tolist() for view in views]
    weight = weight.freeze()
    before = resident_weights()
    assert [aten.mm(x, view(weight)).tolist() for view in views] == expected
    assert resident_weights() - before == pytest.approx(1, abs=0.4)


def test_weights_in_one_storage_are_told_apart():
    x, stack = normal(4, 64), normal(3, 64, 64)
    expected = [aten.linear(x, weight).tolist() for weight in stack]
    stack = stack.freeze()
    for _ in range(2):
        assert [aten.linear(x, weight).tolist() for weight in stack] == expected


def test_a_read_only_view_of_memory_that_changes_is_never_kept():
    array = np.ones((64, 64), np.float32)
    view = array.view()
    view.flags.writeable = False
    x, weight = pyinterp.ones(1, 64), pyinterp.from_dlpack(view)
    assert aten.mm(x, weight).tolist() == [[64] * 64]
    array *= 2
    assert aten.mm(x, weight).tolist() == [[128] * 64]


def test_a_frozen_output_is_refused():
    out = pyinterp.ones(2, 2).freeze()
    with pytest.raises(RuntimeError, match="frozen"):
        aten.mm.out(out, out, out=out)
    assert out.tolist() == [[1, 1], [1, 1]]


def test_out_may_be_an_operand():
    x = normal(40, 40)
    expected = aten.mm(x, x).tolist()
    assert aten.mm.out(x, x, out=x).tolist() == expected


@pytest.mark.parametrize(
    ("inner", "call"),
    [
        ("addmm", "aten.linear(x, w, w[0])"),
        ("_softmax", "aten.softmax(x, -1)"),
        ("_softmax", "aten._safe_softmax(x, -1)"),
        ("native_layer_norm", "aten.layer_norm(x, [32])"),
        ("_scaled_dot_product_flash_attention_for_cpu", "aten.scaled_dot_product_attention(x,x,x)"),
        ("convolution", "aten.conv2d(x, x)"),
        ("max_pool2d_with_indices", "aten.max_pool2d(x, 2)"),
    ],
)
def test_only_the_tenant_that_overrides_an_inner_operator_sees_it(tenants, inner, call):
    changed, plain = tenants[:2]
    for tenant in (changed, plain):
        tenant.prepare_main(x=normal(1, 2, 4, 32), w=normal(32, 32).freeze())
    expected = plain.eval(call)
    changed.exec(f"""
@pyinterp.override("aten::{inner}")
def negated(base, *args, **kwargs):
    result = base(*args, **kwargs)
    return (-result[0], *result[1:]) if isinstance(result, tuple) else -result
""")
    assert changed.eval(call).tolist() == (-expected).tolist()
    assert plain.eval(call).tolist() == expected.tolist()
