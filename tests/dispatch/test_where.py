"""`where`, `after`, `module_scope`, `current_module` and `override_module`, in Python models."""

import sys
import threading
import warnings

import pytest

import pyinterp
from pyinterp import after, current_module, module_scope, ops, override, override_module
from pyinterp._dispatch.modules import module_stack, seen_modules, warn_unmatched

linear = pyinterp.nn.functional.linear


def neg_in(*names):
    if not names:
        return pyinterp.ones(()).neg().item()
    with module_scope(names[0]):
        return neg_in(*names[1:])


def times(factor):
    return lambda base, x: base(x) * factor


@pytest.mark.parametrize(
    ("where", "names", "applies"),
    [
        ("a", ["a"], True),
        ("a", ["a", "b", "c"], True),
        ("a", ["ab"], False),
        ("a", ["b", "a"], False),
        ("*.a", ["b", "a"], True),
        ("*", [], False),
        ("layers", ["layers.3", "mlp"], True),
        ("layers.1", ["layers.10"], False),
        ("layers.[0-2].mlp", ["layers.2", "mlp"], True),
        ("layers.[!0-2].mlp", ["layers.2", "mlp"], False),
        (["x", "y"], ["y"], True),
        ("schicht.größe", ["schicht", "größe"], True),
    ],
)
def test_a_pattern_covers_its_modules_and_all_inside_them(where, names, applies):
    with override("aten::neg", times(2), where=where) as doubled:
        assert neg_in(*names) == (-2 if applies else -1)
        assert doubled.calls == applies


def test_scoped_and_plain_overrides_stack_by_age():
    with (
        override("aten::neg", lambda base, x: base(x) + 10, where="a"),
        override("aten::neg", times(2)) as middle,
        override("aten::neg", lambda base, x: base(x) + 100, where="*.b"),
    ):
        assert [neg_in(), neg_in("a"), neg_in("c", "b"), neg_in("a", "b")] == [-2, 18, 98, 118]
        middle.remove()
        assert [neg_in(), neg_in("a"), neg_in("a", "b")] == [-1, 9, 109]


def test_outside_its_modules_an_override_enters_no_python(x):
    calls, neg = [], ops.aten.neg.default
    with override(neg, times(2), where="a"), module_scope("b"):
        sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
        neg(x)
        sys.setprofile(None)
    assert calls == []


def test_a_composite_still_decomposes_for_a_mode_outside_the_modules(x):
    class Log(pyinterp.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.name())
            return func(*args, **(kwargs or {}))

    with override("aten::negative", times(1), where="a"):
        for name, expected in [("a", ["aten::negative"]), ("b", ["aten::neg"])]:
            seen = []
            with module_scope(name), Log():
                ops.aten.negative(x)
            assert seen == expected


def test_each_interpreter_and_thread_has_its_own_place(blue, green):
    blue.exec('pyinterp.override("aten::neg", lambda base, x: x, where="a")')
    green.exec('pyinterp.after("aten::neg", lambda result, x: result * 3, where="a")')
    inside = 'pyinterp.module_scope("a")(x.neg)().tolist()'
    assert (blue.eval(inside), green.eval(inside), neg_in("a")) == ([-1, 2], [3, -6], -1)
    with module_scope("a"):
        assert blue.eval("x.neg().tolist(), pyinterp.current_module()") == ([1, -2], None)
        seen = []
        thread = threading.Thread(target=lambda: seen.append(current_module()))
        thread.start()
        thread.join()
        assert seen == [None]


@pytest.mark.parametrize(
    ("where", "error"), [([], ValueError), (3, TypeError), ([b"a"], TypeError)]
)
def test_a_bad_where_is_refused(where, error):
    with pytest.raises(error, match="where"):
        override("aten::neg", where=where)


def test_current_module_has_the_innermost_path_type_and_weights(x):
    assert current_module() is None
    weights = {"layers.0.norm.weight": x, "layers.01.bias": x, "head.weight": x}
    with module_scope("", "Net", weights), module_scope("layers.0", type="Block"):
        block = current_module()
        with module_scope("norm"):
            assert current_module().weights["weight"] is x
            stack = [(path, kind) for path, kind, _ in module_stack()]
            assert stack == [("", "Net"), ("layers.0", "Block"), ("layers.0.norm", "")]
    assert (block.path, block.type, list(block.weights)) == ("layers.0", "Block", ["norm.weight"])
    assert current_module() is None


def test_hooks_run_oldest_first_above_all_overrides_and_none_keeps_the_result(x):
    seen = []
    with (
        after("aten::neg", lambda result, x: result + 1),
        after("aten::neg", lambda result, x: seen.append((result.tolist(), x))) as watcher,
        after("aten::neg", lambda result, x: result * 10),
        override("aten::neg", times(2)),
    ):
        assert x.neg().tolist() == [30, -30]
        assert seen[0][0] == [3, -3] and seen[0][1] is x
        assert [each.kind for each in pyinterp.registrations()] == ["after"] * 3 + ["kernel"]
        assert watcher.calls == 1
    assert x.neg().tolist() == [1, -2]


def test_a_hook_on_a_composite_may_call_it(x):
    down, up = pyinterp.ones(1, 2), pyinterp.full((2, 1), 3.0)

    def adapter(result, x, weight, bias=None):
        return result + linear(linear(x, down), up)

    with after("aten::linear", adapter, where="q") as hook:
        with module_scope("q"):
            assert linear(x, pyinterp.eye(2)).tolist() == [2, 5]
        assert linear(x, pyinterp.eye(2)).tolist() == [-1, 2]
        assert hook.calls == 1


def test_a_hook_runs_once_under_a_mode_and_autocast():
    class Through(pyinterp.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    w = pyinterp.eye(2)
    with after("aten::linear", lambda *_: None) as hook, Through(), pyinterp.autocast("cpu"):
        linear(w, w)
    assert hook.calls == 1


def test_a_hook_gets_keywords_and_several_results(x):
    with after("aten::add.Tensor", lambda result, a, b, alpha=1: result * alpha):
        assert x.add(x, alpha=2).tolist() == [-6, 12]
    with after("aten::max.dim", lambda result, *_: (result[0] * 2, result[1])):
        assert [each.item() for each in x.max(0)] == [4, 1]


def test_a_hook_that_fails_is_named_and_later_hooks_still_run(x):
    with after("aten::neg", lambda result, x: "no"):
        with pytest.raises(RuntimeError, match=r"after hook at .*test_where.py.* returned str"):
            x.neg()
    with after("aten::neg", lambda result, x: 1 / 0), pytest.raises(ZeroDivisionError) as caught:
        x.neg()
    assert "aten::neg: the after hook at" in caught.value.__notes__[0]
    with after("aten::neg", lambda result, x: x):
        assert x.neg() is x


@module_scope("mlp", type="Mlp")
def mlp(x, by=2):
    return x * by


def test_override_module_replaces_a_decorated_function(blue):
    with override_module(type="Mlp", func=lambda base, x, **options: base(x + 1, **options)) as old:
        assert (mlp(1), mlp(1, by=3), old.calls) == (4, 6, 2)
        with override_module("mlp", lambda base, x: -base(x)):
            assert mlp(1) == -4
        with override_module("mlp", lambda base, x: NotImplemented):
            assert mlp(1) == 4
        with override_module("mlp", lambda base, x: 0, type="Other"):
            assert mlp(1) == 4
        assert blue.eval('pyinterp.module_scope("mlp", "Mlp")(lambda: 7)()') == 7
    assert mlp(1) == 2


def test_override_module_leaves_the_modules_inside_alone():
    with override_module("outer", lambda base: base() + 1):
        assert module_scope("outer")(lambda: mlp(1))() == 3


def test_override_module_refuses_a_with_block():
    with override_module("a", lambda base: None):
        with pytest.raises(RuntimeError, match=r'test_where.py.*module "a".*decorator'):
            neg_in("a")
    assert current_module() is None


def test_override_module_needs_a_path_or_a_class():
    with pytest.raises(TypeError, match="a path or a class name"):
        override_module(lambda base, x: x)


MODULES = [("", "Net"), ("layers.0", "Block"), ("layers.0.q_proj", "torch.nn.Linear")]


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda: after("aten::mm", print, where="*.q_prj"), r"did you mean '\*.q_proj'"),
        (lambda: override("aten::mm", print, where="q_proj"), r"did you mean '\*.q_proj'"),
        (lambda: override_module("layers", print), "did you mean 'layers.0'"),
        (lambda: override_module(type="Lineer", func=print), "did you mean 'Linear'"),
        (lambda: override_module("*.0", print, type="Linear"), "one is at 'layers.0.q_proj'"),
    ],
    ids=["typo", "no star", "never called", "class", "class and path"],
)
def test_what_matches_nothing_warns_with_close_matches(register, message):
    with register(), pytest.warns(UserWarning, match=message) as caught:
        warn_unmatched(MODULES)
    assert [each.filename for each in caught] == [__file__]


def test_what_matches_is_quiet():
    with (
        after("aten::mm", print, where=["layers", "*.q_proj"]),
        override_module(type="Linear", func=print),
        warnings.catch_warnings(action="error"),
    ):
        warn_unmatched(MODULES)


def test_each_interpreter_lists_only_the_modules_that_it_has_seen(blue):
    neg_in("only", "here")
    assert ("only.here", "") in seen_modules()
    blue.exec('pyinterp.module_scope("a", "A")(int)()')
    assert blue.eval("pyinterp._C.seen_modules()") == [("a", "A")]


@pytest.mark.parametrize(
    ("setup", "origin"),
    [
        ("", "kernel"),
        ('pyinterp.after("aten::mm", print)', "kernel"),
        ('for _ in "12": pyinterp.override("aten::mm", lambda base, a, b: base(a, b))', "kernel"),
        ('pyinterp.override("aten::mm", lambda base, a, b: base(a + 1, b))', "override"),
        ('pyinterp.override("aten::mm", lambda base, a, b: a[9])', "override"),
        ('pyinterp.override("aten::mm", lambda base, a, b: [][0])', "override"),
        ('pyinterp.override("aten::mm", lambda base, a, b: None)', "override"),
    ],
)
def test_an_error_carries_its_origin_across_interpreters(blue, setup, origin):
    blue.exec(setup)
    with pytest.raises((RuntimeError, IndexError)) as caught:
        blue.exec("x.mm(x)")
    assert caught.value._pyinterp_origin == origin


@pytest.fixture
def program(x):
    def model(x):
        with module_scope("block", "Block"):
            a, b = x.neg(), x.abs()
        return a * b

    return pyinterp.trace_program(model, x)


def test_a_program_inside_a_scope_is_under_its_path(program, x):
    with after("aten::neg", lambda result, x: result * 2, where="outer.block"):
        assert program(x).tolist() == [1, -4]
        assert module_scope("outer")(program)(x).tolist() == [2, -8]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda base, x: x, RuntimeError, "returned 1 value, and the module has 2 outputs"),
        (lambda base, x: (x, "no"), RuntimeError, "returned str, which is neither"),
        (lambda base, x: base(), TypeError, "takes its 1 inputs by position"),
        (lambda base, x: base(None), TypeError, "takes tensors and numbers, not None"),
    ],
)
def test_a_mistake_in_a_programs_module_override_is_named(program, x, function, error, message):
    with (
        override_module(type="Block", func=function),
        pytest.raises(error, match=message) as caught,
    ):
        program(x)
    assert 'module "block"' in str(caught.value) and caught.value._pyinterp_origin == "override"


def test_a_modules_base_ends_with_its_call(program, x):
    kept = []
    with override_module("block", lambda base, x: kept.append(base) or base(x * 2)):
        assert program(x).tolist() == [4, -16]
        with pytest.raises(RuntimeError, match="only while its override runs"):
            kept[0](x)
