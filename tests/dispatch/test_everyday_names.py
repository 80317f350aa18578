"""What public files of custom operators, modes and subclasses use."""

import inspect
import warnings

import pytest

import pyinterp
from pyinterp import Tensor, library, ops
from pyinterp.utils import _python_dispatch, _pytree


@pytest.fixture
def define():
    made = []

    def make(function, **options):
        options.setdefault("mutates_args", ())
        schema = "(Tensor x) -> Tensor"
        made.append(library.custom_op("everyday::f", function, schema=schema, **options))
        return made[-1]

    yield make
    for each in made:
        each._lib._destroy()


@pytest.mark.parametrize(
    "register",
    [
        lambda: library.register_kernel("everyday::f", "cpu", lambda x: x + 100),
        lambda: library.register_kernel(ops.everyday.f.default, "cpu", lambda x: x + 100),
        lambda: library.impl("everyday::f", "cpu", lambda x: x + 100),
        lambda: library.register_fake("everyday::f", lambda x: x),
        lambda: library.register_autocast("everyday::f", "cpu", pyinterp.float16),
    ],
    ids=["by name", "by overload", "impl", "fake", "autocast"],
)
def test_defining_a_custom_op_again_drops_what_was_added_to_it(define, register, x):
    define(lambda x: x + 1)
    register()
    assert define(lambda x: x + 2)(x).tolist() == [1, 4]
    assert len(pyinterp.registrations()) == 2


def test_set_kernel_enabled(define, x):
    f = define(lambda x: x + 1)
    f.register_kernel("cpu", lambda x: x + 2)
    with f.set_kernel_enabled("cpu", False):
        assert f(x).tolist() == [0, 3]
        with f.set_kernel_enabled("cpu"):
            assert f(x).tolist() == [1, 4]
    assert f(x).tolist() == [1, 4]


def test_a_skipped_cuda_kernel_is_named_when_nothing_else_runs(define, x):
    with pytest.raises(
        NotImplementedError, match=r"CUDA kernel at .*everyday_names.py:\d+ was skip"
    ):
        define(lambda x: x, device_types="cuda")(x)


def test_a_cuda_override_of_aten_warns_unless_there_is_one_for_the_cpu():
    with library.Library("aten", "IMPL") as lib:
        with pytest.warns(UserWarning, match=r"aten::neg: the CUDA kernel at .* was skipped"):
            lib.impl("neg", print, "CUDA")
        lib.impl("abs", print, "OverrideCPU")
        with warnings.catch_warnings(action="error"):
            lib.impl("abs", print, "CUDA")


def test_a_torch_function_warns_unless_it_is_the_disabled_one():
    with pytest.warns(UserWarning, match="never calls Loud.__torch_function__"):

        class Loud(Tensor):
            @classmethod
            def __torch_function__(cls, *args):
                pass

    with warnings.catch_warnings(action="error"):

        class Quiet(Tensor):
            __torch_function__ = pyinterp._C._disabled_torch_function_impl


def test_opcheck_passes_a_sound_operator(define, x):
    f = define(lambda x: x + float("nan"))
    f.register_fake(pyinterp.empty_like)
    assert library.opcheck(f, (x,)) == {"test_schema": "SUCCESS", "test_faketensor": "SUCCESS"}
    assert set(library.opcheck(ops.aten.add_.Tensor, (x, x)).values()) == {"SUCCESS"}
    assert set(library.opcheck(ops.aten.view.default, (x, [2, 1])).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x.add_(1).clone(), "wrote to x"),
        (lambda x: x.view(2), "result 0 aliases x"),
        (lambda x: x.double(), "the fake kernel gave"),
    ],
)
def test_opcheck_finds_faults_and_spares_the_arguments(define, kernel, message, x):
    f = define(kernel)
    f.register_fake(pyinterp.empty_like)
    with pytest.raises(Exception, match=f"opcheck.*{message}"):
        library.opcheck(f, (x,))
    assert x.tolist() == [-1, 2]


def test_the_stack_of_modes_can_be_read_and_turned_off(x):
    outer, inner = pyinterp.TorchDispatchMode(), pyinterp.TorchDispatchMode()
    assert _python_dispatch._get_current_dispatch_mode() is None
    with outer, inner:
        with _python_dispatch._disable_current_modes() as hidden:
            assert (x.neg().tolist(), hidden) == ([1, -2], [inner, outer])
        assert _python_dispatch._get_current_dispatch_mode() is inner
        assert _python_dispatch._get_current_dispatch_mode_stack() == [outer, inner]


def test_torch_dispatch_may_be_a_plain_or_a_static_method(x):
    class Plain(Tensor):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return x * self.factor

    class Static(Tensor):
        @staticmethod
        def __torch_dispatch__(func, types, args=(), kwargs=None):
            return x

    plain = x.as_subclass(Plain)
    plain.factor = 3
    assert pyinterp.cat([x, plain]).tolist() == [-3, 6]
    assert x.as_subclass(Static).neg() is x


def test_pytree_predicates(x):
    assert _pytree.arg_tree_leaves(1, [2], k=(3,)) == [1, 2, 3]
    assert _pytree.tree_any_only(Tensor, lambda t: t is x, {"a": [0, x]})
    assert not _pytree.tree_all(bool, [1, (0,)])


def test_another_librarys_tensor_is_named_in_full(x):
    foreign = type("Tensor", (), {"__module__": "torch", "__dlpack__": None})()
    with pytest.raises(TypeError, match=r"must be Tensor, not torch.Tensor \(pyinterp.from_dlpack"):
        ops.aten.neg.default(foreign)


def test_signatures_can_be_read():
    functions = [getattr(library, name) for name in library.__all__]
    functions += [pyinterp.override, pyinterp.after, pyinterp.override_module, pyinterp.autocast]
    functions += [pyinterp.module_scope, pyinterp.current_module, ops.load_library]
    assert all(isinstance(inspect.signature(each), inspect.Signature) for each in functions)


def test_recursion_that_calls_operators_ends_in_an_error(script):
    result = script(
        """
        import sys, threading, pyinterp
        a = pyinterp.ones(9, 9)
        class Layer:
            def __call__(self):
                a.t() + a
                self()
        def work():
            try:
                Layer()()
            except RecursionError:
                print("caught")
        sys.setrecursionlimit(1_000_000)
        threading.stack_size(1 << 20)
        threading.Thread(target=work).start()
        """
    )
    assert (result.returncode, result.stdout) == (0, "caught\n")
