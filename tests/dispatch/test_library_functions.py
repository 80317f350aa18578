from collections.abc import Sequence

import pytest

import pyinterp
from pyinterp import Tensor, ops
from pyinterp import library as L


def test_functions_register_in_the_given_library(library, blue, x):
    lib = library("demo", "FRAGMENT")
    L.define("demo::f", "(Tensor x) -> Tensor", lib=lib)

    @L.impl("demo::f", "default", lib=lib)
    def anywhere(x):
        return x + 1

    assert ops.demo.f(x).tolist() == [0, 3]
    L.register_kernel("demo::f", "cpu", lambda x: x + 2, lib=lib)
    L.register_fake("demo::f", lambda x: x.new_empty(7), lib=lib)
    assert (ops.demo.f(x).tolist(), ops.demo.f(x.to("meta")).shape) == ([1, 4], (7,))
    assert anywhere(1) == 2
    assert not blue.eval("hasattr(ops.demo, 'f')")


def test_older_decorator_forms_work(library, x):
    lib = library("demo", "DEF")
    L.define(lib, "f(Tensor x) -> Tensor")(lambda x: x + 1)
    assert ops.demo.f(x).tolist() == [0, 3]
    L.impl(lib, "f", "CPU")(lambda x: x + 2)
    assert ops.demo.f(x).tolist() == [1, 4]


def test_registration_without_a_library_lasts_as_long_as_the_interpreter(blue):
    blue.exec("""
        import gc
        def register():
            pyinterp.library.define("demo::f", "(Tensor x) -> Tensor")
            pyinterp.library.impl("demo::f", "cpu", lambda x: x + 1)
        register()
        gc.collect()
    """)
    assert blue.eval("ops.demo.f(x).tolist()") == [0, 3]


@pytest.mark.parametrize("arguments", [("f", "() -> ()"), ("demo::f", "f() -> ()")])
def test_define_refuses_a_misplaced_name(arguments):
    with pytest.raises(ValueError, match="expected a"):
        L.define(*arguments)


CUSTOM = """
@pyinterp.library.custom_op("demo::scale", mutates_args=())
def scale(x: pyinterp.Tensor, by: float = {}) -> pyinterp.Tensor:
    return x * by
"""


def test_custom_op_is_each_interpreters_own(blue, green):
    blue.exec(CUSTOM.format(2.0))
    green.exec(CUSTOM.format(3.0))
    both = "scale(x).tolist(), ops.demo.scale(x, by=-1).tolist()"
    assert (blue.eval(both), green.eval(both)) == (([-2, 4], [1, -2]), ([-3, 6], [1, -2]))
    assert not hasattr(ops.demo, "scale")


def test_custom_op_is_replaced_when_its_file_runs_again(blue):
    blue.exec(CUSTOM.format(2.0))
    blue.exec(CUSTOM.format(4.0))
    assert blue.eval("ops.demo.scale(x).tolist()") == [-4, 8]


def test_custom_op_needs_a_fake_kernel_on_meta(blue):
    blue.exec(CUSTOM.format(2.0))
    with pytest.raises(RuntimeError, match="register_fake"):
        blue.exec("scale(x.to('meta'))")
    blue.exec("scale.register_fake(lambda x, by=2.0: pyinterp.empty_like(x))")
    assert blue.eval("scale(x.to('meta')).device.type") == "meta"


def test_custom_op_mutates_what_it_declares(blue):
    blue.exec("""
        @pyinterp.library.custom_op("demo::bump", mutates_args={"x"}, device_types="cpu")
        def bump(x: pyinterp.Tensor) -> None:
            x.add_(1)
    """)
    assert blue.eval("bump(x), x.tolist(), ops.demo.bump.default._schema.is_mutable") == (
        None,
        [0, 3],
        True,
    )


def test_schema_is_inferred_as_pytorch_does():
    def f(
        x: Tensor,
        y: Tensor | None,
        z: Sequence[Tensor],
        a: int = 1,
        b: float | None = None,
        *,
        c: list[int] | None = None,
        d: str = "x",
        e: pyinterp.dtype = pyinterp.float32,
    ) -> tuple[Tensor, int]: ...

    assert L.infer_schema(f, mutates_args=("y", "z")) == (
        "(Tensor x, Tensor(a1!)? y, Tensor(a2!)[] z, SymInt a=1, float? b=None, *, "
        'SymInt[]? c=None, str d="x", ScalarType e=float32) -> (Tensor, SymInt)'
    )


def untyped(x) -> None: ...
def no_result(x: Tensor): ...
def odd_type(x: dict) -> None: ...
def starred(*xs: Tensor) -> None: ...
def fine(x: Tensor, n: int) -> None: ...


@pytest.mark.parametrize(
    ("function", "mutates", "message"),
    [
        (untyped, (), "parameter x: it must have a type annotation"),
        (no_result, (), "the result"),
        (odd_type, (), "not supported"),
        (starred, (), r"\*args"),
        (fine, ("n",), "not tensor parameters"),
        (fine, "x", "sequence of names"),
    ],
)
def test_custom_op_that_has_no_schema_is_refused(function, mutates, message):
    with pytest.raises(ValueError, match=message):
        L.custom_op("demo::bad", function, mutates_args=mutates)
    assert not hasattr(ops.demo, "bad")
