import pickle

import numpy as np
import pytest

import pyinterp
from pyinterp import DispatchKey, DispatchKeySet, ops

add = ops.aten.add


def test_packets_and_overloads_are_distinct_and_stable():
    assert add is ops.aten.add and add.Tensor is ops.aten.add.Tensor
    assert add != add.Tensor and ops.aten.neg != ops.aten.neg.default
    assert add.Tensor.overloadpacket is add
    assert {"Tensor", "Scalar", "out"} <= set(add.overloads())
    assert pickle.loads(pickle.dumps((add, add.Tensor))) == (add, add.Tensor)


def test_handles_print_as_pytorchs_do():
    assert (str(add.Tensor), repr(add.Tensor)) == (
        "aten.add.Tensor",
        "<OpOverload(op='aten.add', overload='Tensor')>",
    )
    assert (str(add), repr(add)) == ("aten.add", "<OpOverloadPacket(op='aten.add')>")
    assert (add.Tensor.name(), add.Tensor.__name__, add.__name__) == (
        "aten::add.Tensor",
        "add.Tensor",
        "add",
    )
    assert (str(ops.aten.neg.default), ops.aten.neg.default.name()) == (
        "aten.neg.default",
        "aten::neg",
    )
    assert (
        str(add.Tensor._schema)
        == "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor"
    )


def test_unknown_names_say_what_is_missing():
    with pytest.raises(AttributeError, match="aten::add has no overload named 'default'"):
        _ = add.default
    with pytest.raises(AttributeError, match="aten::nothing: no such operator"):
        _ = ops.aten.nothing


def test_packet_takes_the_first_overload_that_fits_and_follows_the_registry(library, x):
    first, second = library("demo", "FRAGMENT"), library("demo", "FRAGMENT")
    for lib, name, kind in (
        (first, "real", "float"),
        (second, "whole", "int"),
        (second, "text", "str"),
    ):
        lib.define(f"f.{name}({kind} a) -> str")
        lib.impl(f"f.{name}", lambda a, name=name: name)
    packet = ops.demo.f
    assert (packet(1), packet(a="s"), packet.overloads()) == (
        "real",
        "text",
        ["real", "whole", "text"],
    )
    first._destroy()
    assert (packet(1), packet.overloads(), hasattr(packet, "real")) == (
        "whole",
        ["whole", "text"],
        False,
    )


def test_number_is_a_dimension_before_it_is_a_tensor(x):
    assert len(ops.aten.max(x, 0)) == 2


def test_numpy_scalars_and_0d_tensors_are_numbers(x):
    assert ops.aten.select(x, np.int64(0), pyinterp.tensor(1)).item() == 2
    assert add(x, np.float32(1), alpha=pyinterp.tensor(2)).tolist() == [1, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: add.Tensor(x), "aten::add.Tensor: missing argument 'other'"),
        (lambda x: add.Tensor(x, "a"), "argument 'other' must be Tensor, not str"),
        (lambda x: add.Tensor(x, x, 2), "takes 2 positional arguments, got 3"),
        (lambda x: add.Tensor(x, x, beta=2), "unknown keyword argument 'beta'"),
        (lambda x: add.Tensor(x, x, other=x), "'other' was given twice"),
        (lambda x: add(x, None), "aten::add: the arguments fit no overload"),
        (lambda x: add(x, 2**70), "aten::add: an integer does not fit"),
        (lambda x: ops.aten.cat([x, 1]), "list of pyinterp.Tensor and int"),
        (lambda x: ops.aten.neg(1), "must be Tensor, not int"),
    ],
)
@pytest.mark.parametrize("kind", [TypeError, RuntimeError])
def test_wrong_arguments_are_named(call, message, kind, x):
    with pytest.raises(kind, match=message):
        call(x)


def test_key_sets_order_keys_by_priority():
    keys = DispatchKeySet(DispatchKey.CPU).add("Autograd")
    assert keys.highestPriorityTypeId() is DispatchKey.AutogradMeta
    assert keys.has("AutogradCPU") and not keys.has(DispatchKey.Meta)
    assert keys - DispatchKeySet("Autograd") == keys & DispatchKeySet("CPU", "Meta")
    assert DispatchKeySet().highestPriorityTypeId() is DispatchKey.Undefined
    with pytest.raises(RuntimeError, match="alias key"):
        DispatchKeySet("OverrideCPU")
