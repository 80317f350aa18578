import gc
import warnings

import pytest

import pyinterp
from pyinterp import DispatchKey, DispatchKeySet, ops
from pyinterp.library import Library, fallthrough_kernel, get_kernel


@pytest.fixture
def demo(library):
    return library("demo", "DEF")


def test_definition_is_visible_in_its_interpreter_only(demo, blue, green, x):
    demo.define("f(Tensor x) -> Tensor")
    demo.impl("f", lambda x: x * 2, "CPU")
    blue.exec("""
        lib = Library("demo", "DEF")
        lib.define("f(Tensor x, int n) -> int")
        lib.impl("f", lambda x, n: n + 1, "CPU")
    """)
    assert (ops.demo.f(x).tolist(), blue.eval("ops.demo.f(x, 4)")) == ([-2, 4], 5)
    assert green.eval("hasattr(ops.demo, 'f'), dir(ops.demo), 'demo' in dir(ops)") == (
        False,
        [],
        False,
    )


def test_impl_may_come_before_define(demo, x):
    demo.impl("late", lambda x: x, "CPU")
    assert demo.define("late(Tensor x) -> Tensor") == "late"
    assert ops.demo.late(x) is x


def test_arguments_reach_a_kernel_as_python_values(demo, x):
    demo.define(
        "f(Tensor[] xs, Tensor? y, int[2] n, float r, str s, ScalarType d, Device e, "
        "bool[] b, Scalar c) -> ()"
    )
    seen = []
    demo.impl("f", lambda *args: seen.extend(args), "CPU")
    ops.demo.f((x,), None, 3, 1, "é", pyinterp.int8, "cpu", [True], c=True)
    assert seen[0][0].data_ptr() == x.data_ptr()
    assert seen[1:] == [None, [3, 3], 1.0, "é", pyinterp.int8, pyinterp.device("cpu"), [True], True]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (
            lambda lib: Library("demo", "DEF"),
            RuntimeError,
            "single DEF library.*conftest",
        ),
        (lambda lib: Library("aten", "DEF"), RuntimeError, "single DEF"),
        (lambda lib: Library("demo", "OTHER"), ValueError, "kind"),
        (lambda lib: Library("prim", "DEF"), ValueError, "reserved"),
        (
            lambda lib: Library("demo", "IMPL").define("g() -> ()"),
            RuntimeError,
            "use DEF or FRAGMENT",
        ),
        (lambda lib: lib.define("f(Tensor y) -> ()"), RuntimeError, "already defined at"),
        (lambda lib: lib.define("other::g() -> ()"), RuntimeError, "namespace"),
        (lambda lib: lib.define("g(Tensor) ->"), RuntimeError, r"\^"),
        (lambda lib: lib.impl("f", 3), TypeError, "callable"),
        (lambda lib: lib.impl(ops.demo.f, print), RuntimeError, "name or an OpOverload"),
        (lambda lib: lib.impl("aten::abs", print), RuntimeError, "not in this"),
        (lambda lib: lib.impl("not a name", print), RuntimeError, "not an operator's name"),
        (lambda lib: lib.impl("f", print, "Cpu"), RuntimeError, "unknown dispatch key"),
        (
            lambda lib: Library("demo", "IMPL", "CPU").impl("f", print, "Meta"),
            RuntimeError,
            "inconsistent",
        ),
        (lambda lib: lib.fallback(print, "CPU"), RuntimeError, 'namespace "_"'),
        (lambda lib: get_kernel("demo::f", "CPU"), RuntimeError, "no kernel for CPU"),
        (lambda lib: fallthrough_kernel(), NotImplementedError, "cannot be called"),
    ],
)
def test_mistake_raises_pytorchs_exception_type(demo, action, error, message):
    demo.define("f(Tensor x) -> Tensor")
    with pytest.raises(error, match=message):
        action(demo)
    assert pyinterp.registrations() == []


def test_missing_kernel_names_the_key_and_those_that_exist(demo, x):
    demo.define("f(Tensor x) -> Tensor")
    demo.impl("f", lambda x: x, "Meta")
    with pytest.raises(NotImplementedError, match=r"demo::f: no kernel for CPU.*kernels for Meta"):
        ops.demo.f(x)


def test_plain_impl_over_a_kernel_warns_with_both_sites(library, blue):
    blue.exec('lib = Library("aten", "IMPL"); lib.impl("neg", abs, "CPU", allow_override=True)')
    lib = library("aten", "IMPL")
    with pytest.warns(UserWarning, match=r"test_library.py:\d+ overrides the one at csrc/"):
        lib.impl("neg", abs, "CPU")
    with pytest.raises(RuntimeError, match="allow_override is False"):
        lib.impl("neg", abs, "CPU", allow_override=False)
    with warnings.catch_warnings(action="error"):
        lib.impl("neg", abs, "CPU", allow_override=True)
        lib.impl("neg", abs, "OverrideCPU")
        lib.impl("neg", abs, "Override")
    assert len(pyinterp.registrations()) == 4


def test_another_interpreters_kernel_causes_no_warning(library, blue):
    blue.exec('lib = Library("aten", "IMPL"); lib.impl("neg", abs, "AutogradCPU")')
    with warnings.catch_warnings(action="error"):
        library("aten", "IMPL").impl("neg", abs, "AutogradCPU")


def test_every_way_down_reaches_the_kernel_underneath(library, x):
    lib = library("aten", "IMPL")
    neg = ops.aten.neg.default
    for n in (1, 10):
        under = get_kernel(neg, "CPU")
        lib.impl(
            neg,
            lambda keys, x, k=under, n=n: k.call_boxed(keys, x) + n,
            "OverrideCPU",
            with_keyset=True,
        )
    lib.impl(neg, lambda x: NotImplemented, "OverrideCPU")
    seen = []

    def autograd(keys, x):
        seen.append(keys)
        return neg.redispatch(keys.remove(DispatchKey.AutogradCPU), x) + 1000

    lib.impl(neg, autograd, "Autograd", with_keyset=True)
    with pyinterp.override(neg, lambda base, x: base(x) + 100):
        assert neg(x).tolist() == [1112, 1109]
    assert seen == [DispatchKeySet("CPU", "AutogradCPU")]


def test_key_set_shows_no_key_that_only_another_interpreter_uses(library, blue, x):
    blue.exec('lib = Library("aten", "IMPL"); lib.impl("neg", abs, "ADInplaceOrView")')
    seen = []
    library("aten", "IMPL").impl(
        "neg", lambda keys, x: seen.append(keys) or x, "AutogradCPU", with_keyset=True
    )
    x.neg()
    assert seen == [DispatchKeySet("CPU", "AutogradCPU")]


def test_kernel_from_get_kernel_raises_once_removed(x):
    with pyinterp.override("aten::neg", lambda base, x: x):
        kernel = get_kernel("aten::neg", "CPU")
        assert kernel.call_boxed(DispatchKeySet("CPU"), x) is x
    with pytest.raises(RuntimeError, match="was removed"):
        kernel.call_boxed(DispatchKeySet("CPU"), x)


def test_fallback_serves_every_operator_of_one_interpreter(library, demo, blue, x):
    seen = []

    def log(keys, op, *args, **kwargs):
        seen.append(op)
        return op.redispatch(keys.remove("TESTING_ONLY_GenericMode"), *args, **kwargs)

    library("_", "IMPL").fallback(log, "TESTING_ONLY_GenericMode", with_keyset=True)
    demo.define("later(Tensor x) -> Tensor")
    demo.impl("later", lambda x: x, "CPU")
    with pyinterp.include_keys("TESTING_ONLY_GenericMode"):
        ops.demo.later(ops.aten.neg(x))
    assert seen == [ops.aten.neg.default, ops.demo.later.default]
    with pytest.raises(NotImplementedError, match="TESTING_ONLY_GenericMode"):
        blue.exec("with pyinterp.include_keys('TESTING_ONLY_GenericMode'): x.neg()")


def test_fallthrough_works_as_a_fallback(library, x):
    library("_", "IMPL").fallback(fallthrough_kernel, "TESTING_ONLY_GenericWrapper")
    with pyinterp.include_keys(DispatchKey.TESTING_ONLY_GenericWrapper):
        assert x.neg().tolist() == [1, -2]


def test_collected_library_is_named_in_the_error(demo, x):
    demo.define("kept(Tensor x) -> Tensor")

    def register():
        lib = Library("demo", "FRAGMENT")
        lib.define("lost(Tensor x) -> Tensor")
        lib.impl("kept", lambda x: lib and x, "CPU")  # A cycle, so only the collector frees it.
        return ops.demo.lost.default

    lost = register()
    gc.collect()
    message = r"Library made at .*test_library.py:\d+ was garbage collected"
    with pytest.raises(AttributeError, match=message):
        ops.demo.lost(x)
    with pytest.raises(RuntimeError, match=message):
        lost(x)
    with pytest.raises(NotImplementedError, match=message):
        ops.demo.kept(x)


def parts_of(owner):
    """What the collector finalises along with `owner`, outermost first."""
    for steps in gc.get_referents(owner):
        for step in steps if isinstance(steps, list) else ():
            if hasattr(step, "__del__"):
                yield step
                yield from parts_of(step)


@pytest.mark.parametrize("order", [list, reversed])
def test_collected_library_is_named_though_its_parts_go_first(demo, x, order):
    demo.define("kept(Tensor x) -> Tensor")
    lib = Library("demo", "FRAGMENT")
    lib.define("lost(Tensor x) -> Tensor")
    lib.impl("kept", lambda x: x, "CPU")
    for part in order(list(parts_of(lib))):
        part.__del__()
    with pytest.raises(AttributeError, match="was garbage collected"):
        ops.demo.lost(x)
    with pytest.raises(NotImplementedError, match="was garbage collected"):
        ops.demo.kept(x)


def test_old_handle_raises_and_a_new_look_up_finds_the_new_operator(x):
    with Library("demo", "DEF") as lib:
        lib.define("f(Tensor x) -> Tensor")
        old, packet = ops.demo.f.default, ops.demo.f
    for handle in (old, packet):
        with pytest.raises(RuntimeError, match="demo::f: no such operator"):
            handle(x)
    assert dir(ops.demo) == []
    with Library("demo", "DEF") as lib:
        lib.define("f(int n) -> int")
        lib.impl("f", lambda n: n + 1)
        with pytest.raises(RuntimeError, match=r"demo::f: .*look the name up again"):
            old(x)
        assert ops.demo.f.default(1) == 2


@pytest.mark.parametrize(
    ("returns", "result", "complaint"),
    [
        ("Tensor", lambda x: (x,), "returned tuple of pyinterp.Tensor; its schema has one Tensor"),
        ("Tensor", lambda x: None, "returned None; its schema has one Tensor"),
        ("()", lambda x: x, "its schema has no results"),
        ("(Tensor, Tensor)", lambda x: (x, x, x), "returned 3 values; its schema has 2"),
        ("(Tensor, Tensor)", lambda x: (x,), "returned 1 value; its schema has 2"),
        ("(Tensor, Tensor)", lambda x: x, "a tuple of 2 values"),
        ("(Tensor, int)", lambda x: (x, "a"), "returned str as value 1; its schema has int"),
    ],
)
def test_wrong_result_names_operator_site_and_form(demo, x, returns, result, complaint):
    demo.define(f"f(Tensor x) -> {returns}")
    demo.impl("f", result, "CPU")
    with pytest.raises(
        RuntimeError, match=r'demo::f: the kernel at .*py:\d+ \(interpreter "main"\)'
    ) as caught:
        ops.demo.f(x)
    assert complaint in str(caught.value)


def test_one_module_of_operators_imports_in_every_interpreter(blue, green, tmp_path):
    (tmp_path / "my_ops.py").write_text(
        "import pyinterp\n"
        "lib = pyinterp.library.Library('mine', 'DEF')\n"
        "lib.define('twice(Tensor x) -> Tensor')\n"
        "lib.impl('twice', lambda x: x * 2, 'CPU')\n"
    )
    (tmp_path / "tenant.py").write_text("import my_ops\n")
    for each in (blue, green):
        each.run_path(tmp_path / "tenant.py")
        assert each.eval("ops.mine.twice(x).tolist()") == [-2, 4]


def test_result_that_cannot_be_converted_names_operator_and_site(demo):
    demo.impl(demo.define("big() -> int"), lambda: 2**70)
    with pytest.raises(RuntimeError, match=r"demo::big: the kernel at .*test_library.*64 bits"):
        ops.demo.big()


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: NotImplemented, "no kernel for CPU is beneath the one that passed the call on"),
        (fallthrough_kernel, 'every key of the call is excluded or falls through in [^(]*"$'),
    ],
)
def test_call_that_falls_past_every_kernel_says_so(demo, x, kernel, message):
    demo.impl(demo.define("f(Tensor x) -> Tensor"), kernel, "CPU")
    with pytest.raises(NotImplementedError, match=message):
        ops.demo.f(x)
