"""The PyTorch-shaped API, without PyTorch. tests/oracle compares the two."""

import ast
import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pyinterp as torch

ROOT = Path(__file__).parents[2]

# Each line is an expression, then " is ", then the repr of its value.
FACTS = """
(x + 1).tolist() is [[1, 2, 3], [4, 5, 6]]
(10 - x * 2)[1].tolist(), (2**x)[0].tolist() is ([4, 2, 0], [1, 2, 4])
(x // 2 % 2)[0].tolist() is [0, 0, 1]
(x @ x.T).tolist() is [[5, 14], [14, 50]]
x[x > 3].tolist(), x[:, [2, 0]].tolist() is ([4, 5], [[2, 0], [5, 3]])
x[..., None].shape is (2, 3, 1)
x.view(3, 2).max(axis=0).values.tolist(), x.min(1).indices.tolist() is ([4, 5], [0, 0])
x == None, 4 in x, int(x[1, 1]), f"{x.sum() / 2:.2f}" is (False, True, 4, '7.50')
x[0].bfloat16() / 4 is tensor([0.0000, 0.2500, 0.5000], dtype=pyinterp.bfloat16)
torch.arange(2000) is tensor([   0,    1,    2,  ..., 1997, 1998, 1999])
x.to("meta") is tensor(..., device='meta', size=(2, 3), dtype=pyinterp.int64)
torch.nn.functional.relu(x - 4).sum() is tensor(1)
torch.linalg.vector_norm(x[1, :2].float()) is tensor(5.)
torch.finfo(torch.half).max, torch.iinfo(torch.int8).min is (65504.0, -128)
torch.frombuffer(b"abcd", dtype=torch.uint8, offset=2).tolist() is [99, 100]
pickle.loads(pickle.dumps(x.T.bfloat16()))[2].tolist() is [2.0, 5.0]
torch.testing.assert_close(x / 3 * 3, x.float()) is None
""".strip().splitlines()
SETUP = "import pickle, pyinterp as torch; x = torch.arange(6).view(2, 3)"


@pytest.fixture(scope="module")
def tenant():
    with torch.Interpreter() as interpreter:
        interpreter.exec(SETUP)
        yield interpreter


@pytest.mark.parametrize("fact", FACTS)
def test_expressions_here_and_in_a_subinterpreter(fact, tenant):
    source, expected = fact.split(" is ")
    names = {}
    exec(SETUP, names)
    assert repr(eval(source, names)) == expected
    assert tenant.eval(f"repr(({source}))") == expected


def test_operators_and_subscripts_reach_only_their_own_interpreters_overrides():
    x = torch.arange(3)
    with torch.Interpreter() as other:
        other.prepare_main(x=x)
        other.exec(
            "import pyinterp\n"
            "pyinterp.override('aten::add.Tensor')(lambda base, a, b: a - b)\n"
            "pyinterp.override('aten::select.int')(lambda base, a, dim, i: base(a, dim, 0))\n"
            "pyinterp.set_printoptions(precision=1)"
        )
        source = "(x + 1).tolist(), x[2].item(), repr(x[:2] / 4)"
        assert other.eval(source) == ([-1, 0, 1], 0, "tensor([0.0, 0.2])")
        assert eval(source) == ([1, 2, 3], 2, "tensor([0.0000, 0.2500])")


def test_rarely_used_parts_load_on_first_use():
    rare = {f"pyinterp._tensor.{name}" for name in ("printing", "indexing", "copying")}
    loaded = f"{rare} & set(sys.modules)"
    with torch.Interpreter() as fresh:
        fresh.exec("import sys, pyinterp; x = pyinterp.ones(2, 3); (x + x).view(6)")
        assert fresh.eval(f"sorted({loaded})") == []
        fresh.exec("x[0]")
        assert fresh.eval(f"sorted({loaded})") == ["pyinterp._tensor.indexing"]


def test_every_listed_name_resolves():
    for owner in (torch, torch.Tensor, torch.nn.functional, torch.fft, torch.linalg, torch.special):
        assert [name for name in dir(owner) if not hasattr(owner, name)] == []
    with pytest.raises(AttributeError, match="no attribute 'optim'"):
        _ = torch.optim


@pytest.mark.parametrize(
    "write", ["x[0] = 1", "x[[0]] = 1", "x[x > 0] = 1", "x += 1", "x.T[0].zero_()"]
)
def test_a_frozen_tensor_refuses_every_kind_of_write(write):
    x = torch.full((2, 2), 5.0).freeze()
    with pytest.raises(RuntimeError, match=r"frozen|read-only"):
        exec(write)
    assert x.tolist() == [[5, 5], [5, 5]]


def test_a_pickle_holds_the_data_and_leaves_the_tensor_unexported():
    x = torch.arange(4.0)
    assert pickle.dumps(x) == pickle.dumps(x.clone())
    assert x.freeze() is x
    again = pickle.loads(pickle.dumps(x))
    again += 1
    assert (x.tolist(), again.tolist()) == ([0, 1, 2, 3], [1, 2, 3, 4])


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return func(*(getattr(a, "inner", a) for a in args), **(kwargs or {}))


COPIES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("duplicate", COPIES)
@pytest.mark.parametrize("cls", [torch.Tensor, Tagged])
def test_a_copy_keeps_the_class_and_its_attributes(cls, duplicate):
    x = torch.arange(2).as_subclass(cls)
    x.tag = "blue"
    y = duplicate(x)
    assert (type(y), y.tag, y.tolist()) == (cls, "blue", [0, 1])


@pytest.mark.parametrize("duplicate", COPIES)
def test_a_wrapper_subclass_is_copied_through_its_attributes(duplicate):
    y = duplicate(Wrapper(torch.arange(2)))
    assert (y + 1).tolist() == [1, 2]
    assert repr(y) == "Wrapper(..., size=(2,), dtype=pyinterp.int64)"


def test_numpy_shares_memory_and_respects_freezing():
    x = torch.zeros(2)
    x.numpy()[0] = 1
    np.asarray(x)[1] = 2
    assert x.tolist() == [1, 2]
    assert not x.freeze().numpy().flags.writeable
    assert (np.ones(2, "float32") + x).tolist() == [2, 3]


def test_asking_for_gradients_is_refused():
    for ask in (lambda: torch.ones(1, requires_grad=True), torch.ones(1).requires_grad_):
        with pytest.raises(RuntimeError, match="no autograd"):
            ask()


def test_the_stubs_declare_every_public_attribute_of_tensor():
    generated = subprocess.check_output([sys.executable, ROOT / "tools/tensor_stub.py"], text=True)
    assert (ROOT / "pyinterp/_tensor/operator_methods.pyi").read_text() == generated, generated[:80]
    stubs = ast.parse(generated).body + ast.parse((ROOT / "pyinterp/_C.pyi").read_text()).body
    classes = [node for node in stubs if getattr(node, "name", "") in ("Tensor", "OperatorMethods")]
    declared = {
        getattr(node, "name", None) or getattr(node, "id", None)
        for cls in classes
        for node in ast.walk(cls)
    }
    assert {name for name in dir(torch.Tensor) if not name.startswith("_")} - declared == set()
