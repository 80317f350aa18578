"""What is assigned to a tensor takes effect or raises, and a subclass's own state survives."""

import copy
import pickle

import pytest

import pyinterp

ASSIGN = """
import pyinterp
x = pyinterp.zeros(2)
try:
    x.{} = {}
except (AttributeError, RuntimeError):
    refused = True
"""


@pytest.mark.parametrize(
    ("name", "value"), [("data", "x + 1"), ("T", "x + 1"), ("requires_grad", "True")]
)
def test_an_assignment_is_refused_before_the_first_read_too(name, value):
    with pyinterp.Interpreter() as fresh:
        fresh.exec(ASSIGN.format(name, value) + "assert refused and not vars(x)")


def test_updates_through_data_take_effect():
    x = pyinterp.zeros(2)
    x.data += 1
    x.requires_grad = False
    assert x.tolist() == [1, 1]


class Box(pyinterp.Tensor):
    __slots__ = ("inner", "unset")

    def __new__(cls, inner):
        self = pyinterp.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner, self.label = inner, "box"
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return cls(func(args[0].inner))

    def __repr__(self):
        return super().__repr__(tensor_contents="hidden")


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_slots_and_attributes_survive_a_copy(duplicate):
    box = Box(pyinterp.ones(2))
    other = duplicate(box)
    assert (other.inner.tolist(), other.label, hasattr(other, "unset")) == ([1, 1], "box", False)
    assert (other.inner is box.inner) == (duplicate is copy.copy)


def test_a_deep_copy_of_a_tensor_that_holds_itself():
    x = pyinterp.ones(1)
    x.itself = x
    y = copy.deepcopy(x)
    assert y.itself is y is not x


def test_a_subclass_may_give_the_contents_of_its_repr():
    assert repr(Box(pyinterp.ones(2))) == "Box(hidden)"
    assert repr(Box(pyinterp.ones(2).half())) == "Box(hidden, dtype=pyinterp.float16)"


def test_views_have_one_untyped_storage():
    x = pyinterp.zeros(2, 3)
    storage = x[1].untyped_storage()
    assert storage is x.untyped_storage() is not x.clone().untyped_storage()
    assert (storage.data_ptr(), storage.nbytes(), storage.device) == (x.data_ptr(), 24, x.device)
    assert x.to("meta").untyped_storage().nbytes() == 24
