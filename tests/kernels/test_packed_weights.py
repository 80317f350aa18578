"""A frozen weight is packed once for the process, and no interpreter can tell."""

import contextlib
import gc
import mmap
import os
import signal
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import pyinterp
import pyinterp.nn.functional as F
from pyinterp import _C
from pyinterp._program.ties import tied_names
from pyinterp.recipes import precision

aten = pyinterp.ops.aten
SIDE = 3072
WEIGHT_BYTES = 4 * SIDE * SIDE  # Large enough to go straight back to the system when freed.


def resident_weights():
    """The memory of the process, with one weight as the unit."""
    _C.trim_memory()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * mmap.PAGESIZE / WEIGHT_BYTES


@pytest.fixture(autouse=True)
def no_garbage():
    """What earlier tests left would otherwise be freed during a measurement."""
    gc.collect()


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


def test_views_of_a_weight_get_one_copy_of_the_whole_and_one_of_parts():
    x, weight = normal(4, SIDE), normal(SIDE, SIDE)
    views = [lambda w: w.t(), lambda w: w, lambda w: w[:, 16:], lambda w: w[1:].t()]
    expected = [aten.mm(x, view(weight)).tolist() for view in views]
    weight = weight.freeze()
    before = resident_weights()
    assert [aten.mm(x, view(weight)).tolist() for view in views] == expected
    assert resident_weights() - before == pytest.approx(2, abs=0.4)


def test_one_tenants_slice_leaves_the_others_room_for_the_whole(tenants):
    x, weight = normal(4, SIDE), normal(SIDE, SIDE).freeze()
    tenants[0].call(aten.linear, x, weight[:64])
    before = resident_weights()
    tenants[1].call(aten.linear, x, weight)
    assert resident_weights() - before == pytest.approx(1, abs=0.4)


def as_loaded(tensor):
    """Freezing memory that was exported makes a copy that nothing has read, as a loader does."""
    exported = tensor.clone()
    exported.__dlpack__()
    return exported.freeze()


@pytest.mark.parametrize("dtype", [pyinterp.float32, pyinterp.bfloat16])
def test_a_loaded_weight_is_held_once_even_as_an_embedding(dtype):
    original, ids = normal(SIDE, SIDE).to(dtype), pyinterp.tensor([[5, 0, SIDE - 1, 17]])
    expected = F.linear(F.embedding(ids, original), original)
    weight = as_loaded(original)
    before = resident_weights()
    for _ in range(2):
        assert F.linear(F.embedding(ids, weight), weight).equal(expected)
    assert resident_weights() - before < 0.2
    assert weight.equal(original)


@pytest.mark.parametrize(
    "read",
    [
        lambda w: w.clone(),
        lambda w: pyinterp.from_dlpack(w),
        lambda w: pyinterp.tensor(w.tolist()),
        lambda w: w.flatten(1).T.contiguous().T.reshape(w.shape),
        lambda w: (pyinterp.eye(len(w)) @ w.flatten(1)).reshape(w.shape),
    ],
    ids=["clone", "dlpack", "tolist", "strided", "second layout"],
)
def test_the_elements_come_back_for_whatever_reads_them(read):
    original, image = normal(70, 65, 3, 3), normal(1, 65, 4, 4)
    weight = as_loaded(original)
    F.conv2d(image, weight)
    assert read(weight).equal(original)
    assert F.conv2d(image, weight).equal(F.conv2d(image, original))


def test_an_adapter_finds_tied_weights_without_bringing_their_elements_back():
    weight = as_loaded(normal(SIDE, SIDE))
    F.linear(normal(1, SIDE), weight)
    weights = {"embed": weight, "head": weight.detach(), "row": weight[1]}
    before = resident_weights()
    assert tied_names(weights) == [["embed", "head"]]
    assert resident_weights() - before < 0.2


def test_another_precision_is_made_from_a_weight_that_is_held_once():
    x, original = normal(4, SIDE), normal(SIDE, SIDE)
    with precision("int8"):
        expected = F.linear(x, original.freeze())
    weight = as_loaded(original)
    before = resident_weights()
    F.linear(x, weight)
    with precision("int8"):
        assert F.linear(x, weight).equal(expected)
    assert resident_weights() - before < 0.5


def test_tenants_read_a_weight_while_another_packs_it(tenants):
    x, original = normal(1, 512), normal(512, 512)
    for _ in range(20):
        weight = as_loaded(original)
        product = tenants[0].submit(aten.linear, x, weight)
        copies = [tenant.submit(aten.clone, weight) for tenant in tenants[1:]]
        assert all(copy.result().equal(original) for copy in copies)
        assert product.result().equal(aten.linear(x, original))


def test_a_weight_that_is_frozen_during_a_write_is_not_packed_half_written():
    x, weight = pyinterp.ones(2, 1500), pyinterp.zeros(1500, 1500)
    writer = threading.Thread(target=weight.uniform_, args=(1, 2))
    writer.start()
    while writer.is_alive() and weight[0, 0].item() == 0:
        pass
    frozen = weight.freeze()
    x @ frozen
    writer.join()
    assert (x @ frozen).equal(x @ frozen.clone())


def test_a_child_that_is_forked_while_a_weight_is_packed_can_pack():
    x, stop = pyinterp.ones(1, 1024), threading.Event()

    def pack_for_ever():
        while not stop.is_set():
            x @ pyinterp.ones(1024, 1024).freeze()

    packer = threading.Thread(target=pack_for_ever)
    packer.start()
    try:
        for _ in range(10):
            with warnings.catch_warnings(action="ignore"):
                child = os.fork()
            if child == 0:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(20)
                # So many storages that they use every lock.
                weights = [pyinterp.ones(1024, 16).freeze() for _ in range(200)]
                os._exit(0 if all((x @ w)[0, 0] == 1024 for w in weights) else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        packer.join()


def test_a_fused_batch_norm_is_precise_when_the_mean_is_large():
    image, filters = normal(1, 3, 16, 16) + 1000, normal(32, 3, 3, 3).abs()
    sums = F.conv2d(image, filters)
    mean, variance = sums.mean((0, 2, 3)), sums.var((0, 2, 3))

    def model(x):
        return F.batch_norm(F.conv2d(x, filters), mean, variance)

    fused, plain = pyinterp.trace_program(model, image)(image), model(image)
    assert (fused - plain).abs().max() <= 1e-5 * plain.abs().max()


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
