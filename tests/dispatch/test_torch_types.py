"""The small types and helpers that files of kernels and modes take from PyTorch."""

import pickle

import pytest

import pyinterp
from pyinterp import Size, Tag, ops
from pyinterp.utils._python_dispatch import BaseTorchDispatchMode


def test_a_shape_is_a_size_and_still_a_tuple(blue):
    shape = pyinterp.ones(2, 3, 4).shape
    assert shape == (2, 3, 4) and {(2, 3, 4): 1}[shape] == 1
    sizes = [shape, shape[1:], shape[:1] + (5,), (5,) + shape[:0], pyinterp.ones(7).size(), Size()]  # noqa: RUF005
    assert [size.numel() for size in sizes] == [24, 12, 10, 5, 7, 1]
    assert type(pickle.loads(pickle.dumps(shape))) is Size
    assert blue.call("builtins:list", shape) == [2, 3, 4]


def test_a_custom_op_takes_enums_and_numbers(blue):
    blue.exec("""
        import enum
        from pyinterp.types import Number

        class Rounding(enum.Enum):
            DOWN, UP = 1, 2

        @pyinterp.library.custom_op("case::whole", mutates_args=(), tags=[pyinterp.Tag.pointwise])
        def whole(x: pyinterp.Tensor, how: Rounding, by: Number) -> pyinterp.Tensor:
            return (x.ceil() if how is Rounding.UP else x.floor()) * by
    """)
    assert blue.eval("[whole(pyinterp.tensor(1.5), how, 10).item() for how in Rounding]") == [
        10,
        20,
    ]
    assert "enum.Enum how, Scalar by" in blue.eval("str(ops.case.whole.default._schema)")
    assert blue.eval("ops.case.whole.default.tags == [pyinterp.Tag.pointwise]")


def test_aten_operators_have_their_tags():
    assert Tag.pointwise in ops.aten.add.Tensor.tags
    assert Tag.nondeterministic_seeded in ops.aten.rand.default.tags
    assert ops.aten.mm.default.tags == [Tag.core]


class Boxed(pyinterp.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        plain = pyinterp.ones(1, 1)
        with pyinterp.overrides.enable_reentrant_dispatch():
            inside = plain.mm(plain).dtype
        cls.seen = inside, plain.mm(plain).dtype
        return plain


@pytest.mark.parametrize("modes", [0, 1, 2])
@pytest.mark.parametrize("autocast", [False, True])
def test_reentrant_dispatch_brings_back_the_keys_that_the_caller_had(modes, autocast):
    def call(depth):
        if depth == 0:
            return boxed.neg()
        with BaseTorchDispatchMode():
            return call(depth - 1)

    boxed = pyinterp.Tensor._make_wrapper_subclass(Boxed, (1,))
    with pyinterp.autocast("cpu", enabled=autocast):
        call(modes)
    assert Boxed.seen == (pyinterp.bfloat16 if autocast else pyinterp.float32, pyinterp.float32)


def test_a_subinterpreter_runs_none_of_pytorch(blue, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit")
    blue.exec(f"import sys; sys.path.insert(0, {str(tmp_path)!r})")
    with pytest.raises(ImportError, match="import pyinterp as torch"):
        blue.exec("import torch")
