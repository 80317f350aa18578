"""What files of PyTorch kernels use beyond the core of torch.library."""

import collections

import pytest

import pyinterp as torch
from pyinterp import Tensor, ops
from pyinterp._C import DispatchKey, DispatchKeySet
from pyinterp.utils import _pytree as pytree
from pyinterp.utils._mode_utils import no_dispatch
from pyinterp.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

from .test_modes import Log

aten = ops.aten


def test_kernel_for_a_device_that_is_not_here_is_accepted_and_never_runs(library, x):
    lib = library("demo", "DEF")
    lib.define("f(Tensor x) -> Tensor", tags=[torch.Tag.pt2_compliant_tag])
    for key in ("CUDA", "AutogradCUDA", "SparseCPU"):
        lib.impl("f", pytest.fail, key)
    library("demo", "IMPL", "MPS").impl("f", pytest.fail)
    library("_", "IMPL").fallback(pytest.fail, "XLA")
    torch.library.register_kernel("demo::f", ("cpu", "cuda"), torch.neg, lib=lib)
    torch.library.register_autograd("demo::f", pytest.fail, setup_context=pytest.fail)
    torch.library.register_vmap("demo::f", pytest.fail)
    with torch.autocast("cuda", enabled=False), torch.enable_grad():
        assert ops.demo.f(x).tolist() == [1, -2]
    assert [each.key for each in torch.registrations()] == ["CPU"]
    with pytest.raises(RuntimeError, match="unknown device"):
        torch.library.register_kernel("demo::f", "cdua", torch.neg, lib=lib)


def test_every_spelling_of_an_operator_and_a_key_is_taken(library, x):
    lib = library("aten", "IMPL")
    for op in (aten.neg.default, "aten.neg.default", torch.neg):
        torch.library.impl(op, DispatchKey.OverrideCPU, lambda x: NotImplemented, lib=lib)
    lib.impl("neg", abs, "CompositeExplicitAutogradNonFunctional")
    x.neg()
    assert [each.calls for each in torch.registrations()] == [1, 1, 1, 0]


def test_impl_that_leaves_out_the_overload_warns(library):
    with pytest.warns(UserWarning, match=r"aten::add has no default overload.*add.Tensor"):
        library("aten", "IMPL").impl("add", print, "CPU")


def test_override_key_obeys_allow_override_false(library):
    with pytest.raises(RuntimeError, match="allow_override is False"):
        library("aten", "IMPL").impl("neg", abs, "OverrideCPU", allow_override=False)


def test_custom_op_takes_a_default_device_and_an_autocast_rule(blue, x):
    @torch.library.custom_op("demo::first", mutates_args=())
    def first(xs: list[Tensor], device: torch.device = torch.device("cpu")) -> Tensor:  # noqa: B008
        assert not torch.is_autocast_enabled("cpu")
        return xs[0].clone()

    with first._lib:
        first.register_autocast("cpu", torch.float16)
        assert first([x]).dtype is torch.float32
        with torch.autocast("cpu"):
            assert torch.is_autocast_enabled("cpu")
            assert torch.get_autocast_dtype("cpu") is torch.bfloat16
            assert not blue.eval("pyinterp.is_autocast_enabled('cpu')")
            assert first([x]).dtype is torch.float16
            assert first([x.double()]).dtype is torch.float64


def test_autograd_kernel_goes_on_in_both_of_pytorchs_ways(library, x):
    def by_keys(keys, x):
        return aten.neg.default.redispatch(keys & torch._C._after_autograd_keyset, x) * 2

    def by_guard(x):
        with torch._C._AutoDispatchBelowAutograd():
            return aten.abs(x) * 3

    lib = library("aten", "IMPL")
    lib.impl("neg", by_keys, "Autograd", with_keyset=True)
    lib.impl("abs", by_guard, "Autograd")
    assert (x.neg().tolist(), x.abs().tolist()) == ([2, -4], [3, 6])


def test_key_set_operators_take_keys_and_refuse_other_things():
    assert DispatchKeySet("CPU", "Meta") - DispatchKey.Meta == DispatchKeySet("CPU")
    with pytest.raises(TypeError, match="DispatchKey"):
        DispatchKeySet("CPU") | 3


def test_mode_decomposes_what_reaches_it_whole(x):
    class Decomposing(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func.decompose(*args, **kwargs)
            return func(*args, **kwargs) if result is NotImplemented else result

    weight = torch.ones(2, 2)
    with Log() as log, Decomposing(), torch.exclude_keys("Autograd"):
        aten.linear(weight, weight, x).neg()
        with no_dispatch():
            x.abs()
    assert log.seen == [aten.t.default, aten.addmm.default, aten.neg.default]
    assert [op.is_view for op in (*log.seen, aten.add_.Tensor)] == [True, False, False, False]


def test_aliasing_is_corrected_for_written_results_only(library, x):
    library("demo", "DEF").define("f(Tensor x, *, Tensor(a!) y) -> (Tensor, Tensor(a!))")
    assert return_and_correct_aliasing(ops.demo.f.default, ("x",), {"y": "y"}, (1, 2)) == (1, "y")
    assert return_and_correct_aliasing(aten.neg_.default, ("x",), {}, 1) == "x"
    assert return_and_correct_aliasing(aten.t.default, ("x",), {}, 1) == 1


def test_trees_are_mapped_flattened_and_rebuilt():
    pair = collections.namedtuple("pair", "a b")
    tree = ([1, None], {"k": pair(2, "s")})
    assert pytree.tree_map_only(int, str, tree) == (["1", None], {"k": ("2", "s")})
    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == [1, None, 2, "s"]
    assert pytree.tree_unflatten(leaves, spec)[1]["k"].a == 2
    with pytest.raises(ValueError, match="4 leaves"):
        pytree.tree_unflatten([], spec)


def test_check_raises_its_message():
    torch._check(True, pytest.fail)
    with pytest.raises(RuntimeError, match="too wide"):
        torch._check(False, lambda: "too wide")


def test_custom_op_takes_any_text_or_none_as_a_default_and_a_first_fake(x):
    text = 'é\x01"\\n\n'

    @torch.library.custom_op("demo::loose", mutates_args=())
    def loose(x: Tensor, bias: Tensor = None, s: str = text) -> Tensor:
        return x if bias is None else x + bias

    with loose._lib:
        torch.library.register_fake(loose, lambda x: x[0], allow_override=False)
        assert loose._opoverload._schema.arguments[2].default_value == text
        assert (loose(x, None).tolist(), loose(x, x).tolist()) == ([-1, 2], [-2, 4])
        assert loose(x.to("meta")).shape == ()
