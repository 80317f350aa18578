"""What views, factories and indexing promise beyond agreeing with PyTorch."""

import pytest

import pyinterp
from pyinterp import tensor

aten = pyinterp.ops.aten

# Each takes a vector of three floats and two indices.
WRITES = {
    "index_put_": lambda x, i: aten.index_put_(x, [i], tensor([8.0, 9.0])),
    "scatter_": lambda x, i: aten.scatter_(x, 0, i, 9.0),
    "scatter_reduce_": lambda x, i: aten.scatter_reduce_(x, 0, i, x, "sum", include_self=False),
    "index_add_": lambda x, i: aten.index_add_(x, 0, i, tensor([8.0, 9.0])),
    "index_fill_": lambda x, i: aten.index_fill_(x, 0, i, 9.0),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_bad_index_is_refused_before_anything_is_written(write):
    x = tensor([1.0, 2.0, 3.0])
    with pytest.raises((IndexError, RuntimeError), match="index 3 is out of bounds"):
        write(x, tensor([1, 3]))
    assert x.tolist() == [1, 2, 3]


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_view_of_a_frozen_tensor_cannot_be_written(write):
    x = aten.ones([2, 3]).freeze()
    with pytest.raises(RuntimeError, match="frozen"):
        write(aten.select(x, 0, 1), tensor([1, 2]))


def test_a_write_reads_its_index_and_source_as_they_were():
    x = tensor([2, 0, 1])
    assert aten.scatter_(x, 0, x, x).tolist() == [0, 1, 2]


def test_views_share_memory():
    x = aten.zeros([2, 4])
    aten.fill_(aten.diagonal(aten.chunk(aten.view(x, [4, 2]), 2)[1]), 1)
    assert x.tolist() == [[0, 0, 0, 0], [1, 0, 0, 1]]


def test_indices_on_meta_cannot_select_real_data():
    with pytest.raises(RuntimeError, match="on the device cpu, got meta"):
        aten.index_select(aten.ones([3]), 0, aten.zeros([1], dtype=pyinterp.int64, device="meta"))


def test_meta_allocates_nothing():
    x = aten.arange(2**45, device="meta")
    y = aten.sort(aten.flip(aten.cat([x, aten.index(x, [x])]), [0]))[1]
    assert tuple(y.shape) == (2**46,)


def test_a_shape_that_depends_on_data_is_refused_on_meta():
    with pytest.raises(NotImplementedError, match="depends on the data"):
        aten.nonzero(aten.ones([3], device="meta"))


def test_too_many_pieces_are_refused_at_once():
    with pytest.raises(RuntimeError, match="the limit is 16777216"):
        aten.unbind(aten.expand(aten.ones([1]), [2**40]))


def test_prims_arange_allocates_through_empty_strided():
    seen = []

    def spy(base, size, stride, **options):
        seen.append((list(size), list(stride)))
        return base(size, stride, **options)

    options = {"dtype": pyinterp.int32, "requires_grad": False}
    handle = pyinterp.override("aten::empty_strided", key="OverrideMeta")(spy)
    try:
        on_meta = pyinterp.ops.prims.arange(1, 8, 3, device="meta", **options)
        on_cpu = pyinterp.ops.prims.arange(1, 8, 3, device="cpu", **options)
    finally:
        handle.remove()
    assert seen == [([3], [1])]
    assert (str(on_meta.device), tuple(on_meta.shape), on_cpu.tolist()) == ("meta", (3,), [1, 4, 7])


@pytest.mark.parametrize(
    ("inner", "call"),
    [
        ("as_strided", "aten.t(x)"),
        ("index_select", "aten.embedding(x, aten.arange(2))"),
        ("cat", "aten.stack([x, x])"),
        ("empty.memory_format", "aten.zeros([2])"),
    ],
)
def test_an_override_sees_the_inner_calls_of_its_own_interpreter_only(inner, call):
    setup = "import pyinterp; aten = pyinterp.ops.aten; x = aten.eye(2); calls = []"
    with pyinterp.Interpreter() as spying, pyinterp.Interpreter() as plain:
        spying.exec(setup)
        plain.exec(setup)
        spying.exec(
            f"@pyinterp.override('aten::{inner}')\n"
            "def spy(base, *args, **kwargs):\n"
            "    calls.append(1)\n"
            "    return NotImplemented"
        )
        assert plain.eval(call).tolist() == spying.eval(call).tolist()
        assert spying.eval("calls") == [1]


@pytest.mark.parametrize("positions", [[3], [5, 6, 7], [5, 7, 6], range(100, 300)], ids=str)
def test_index_copy_writes_a_cache_as_indexing_does(positions):
    index, cache = tensor(list(positions)), pyinterp.randn(2, 7, 300, 64)
    source, expected = pyinterp.randn(2, len(index), 7, 64).transpose(1, 2), cache.clone()
    expected[:, :, index] = source
    assert cache.index_copy_(2, index, source).equal(expected)
    with pytest.raises(IndexError, match="out of bounds"):
        cache.index_copy_(2, index + 300 - max(positions), source + 1)
    assert cache.equal(expected)
