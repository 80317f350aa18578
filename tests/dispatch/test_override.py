import threading

import pytest

import pyinterp
from pyinterp import _C, ops

PLUS = """
@pyinterp.override("aten::neg")
def neg(base, x):
    return base(x) + {}
"""


def neg_in(interpreter):
    return interpreter.eval("ops.aten.neg(x).tolist()")


def test_each_interpreter_sees_only_its_own_override(blue, green, x):
    blue.exec(PLUS.format(10))
    assert (neg_in(blue), neg_in(green), x.neg().tolist()) == ([11, 8], [1, -2], [1, -2])
    green.exec(PLUS.format(20))
    assert (neg_in(blue), neg_in(green), x.neg().tolist()) == ([11, 8], [21, 18], [1, -2])


def test_main_interpreters_override_is_as_private_as_any(blue, x):
    with pyinterp.override("aten::neg", lambda base, x: x):
        assert x.neg() is x
        assert neg_in(blue) == [1, -2]
        assert blue.eval("pyinterp.registrations()") == []


def test_one_trampoline_serves_all_and_goes_with_the_last(blue, green):
    def count():
        return _C.trampolines().count(("aten::neg", "CPU"))

    assert count() == 0
    blue.exec(PLUS.format(1))
    green.exec(PLUS.format(2))
    assert count() == 1
    blue.exec("neg.remove(); neg.remove()")
    assert (count(), neg_in(blue), neg_in(green)) == (1, [1, -2], [3, 0])
    green.close()
    assert count() == 0


def test_override_of_a_composite_leaves_others_decomposing(blue, green):
    blue.exec('pyinterp.override("aten::linear", lambda base, x, w: base(x, w) * 2)')
    call = "ops.aten.linear(x, pyinterp.ones(1, 2)).tolist()"
    assert (blue.eval(call), green.eval(call)) == ([2], [1])
    sources = "pyinterp.dispatch_table('aten::linear')['AutogradCPU'].source"
    assert (blue.eval(sources), green.eval(sources)) == ("fallback", "CompositeImplicitAutograd")


def test_override_fires_inside_a_composite(x):
    with pyinterp.override("aten::addmm", lambda base, *args: NotImplemented) as addmm:
        result = ops.aten.linear(x.view(1, 2), pyinterp.ones(3, 2), pyinterp.ones(3))
    assert (addmm.calls, result.tolist()) == (1, [[2, 2, 2]])


@pytest.mark.parametrize("first_to_go", range(3))
def test_overrides_stack_and_unwind_in_any_order(first_to_go, x):
    stack = [pyinterp.override("aten::neg", lambda base, x, n=n: base(x) + n) for n in (100, 10, 1)]
    assert x.neg().tolist() == [112, 109]
    stack.pop(first_to_go).remove()
    assert x.neg()[0].item() == 112 - (100, 10, 1)[first_to_go]
    for each in stack:
        each.remove()
    assert x.neg().tolist() == [1, -2]


def test_base_works_after_the_override_removed_itself(x):
    @pyinterp.override("aten::neg")
    def once(base, x):
        once.remove()
        return base(x) * 2

    assert (x.neg().tolist(), x.neg().tolist()) == ([2, -4], [1, -2])


def test_kernel_gets_no_defaults_and_gets_numbers_as_numbers(x):
    seen = []

    def add(base, *args, **kwargs):
        seen.append((args[1:], kwargs))
        return base(*args, **kwargs)

    with pyinterp.override(ops.aten.add.Tensor, add):
        assert ops.aten.add(x, 1, alpha=1).tolist() == [0, 3]
        assert ops.aten.add(x, 1.5, alpha=2).tolist() == [2, 5]
    assert seen == [((1,), {}), ((1.5,), {"alpha": 2})]


def test_threads_that_a_tenant_starts_have_its_overrides(blue):
    blue.exec(PLUS.format(10))
    blue.exec("""
        import threading
        out = []
        thread = threading.Thread(target=lambda: out.append(x.neg().tolist()))
        thread.start()
        thread.join()
    """)
    assert blue.eval("out") == [[11, 8]]


def test_registrations_give_site_and_calls(blue, tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text(PLUS.format(1))
    blue.run_path(path)
    neg_in(blue), neg_in(blue)
    [entry] = blue.eval("pyinterp.registrations()")
    assert (entry.op, entry.key, entry.site, entry.calls) == (
        "aten::neg",
        "OverrideCPU",
        f"{path}:2",
        2,
    )
    assert blue.eval("pyinterp.dispatch_table('aten::neg')['CPU'].site") == f"{path}:2"


def test_error_in_a_handler_names_operator_site_and_interpreter(blue):
    blue.exec('pyinterp.override("aten::neg", lambda base, x: 1 / 0)')
    with pytest.raises(
        ZeroDivisionError, match=r'aten::neg: the kernel at <string>:1 \(interpreter "blue"\)'
    ):
        neg_in(blue)


@pytest.mark.parametrize("stack_size", [0, 256 << 10])
@pytest.mark.parametrize(
    "body", ["lambda base, x: x.neg()", "lambda base, x: x.view(1, 2).matmul(x.neg())"]
)
def test_override_that_calls_itself_points_to_base(blue, stack_size, body):
    blue.exec(f'import sys; sys.setrecursionlimit(10**6); pyinterp.override("aten::neg", {body})')
    errors = []

    def call():
        try:
            neg_in(blue)
        except RecursionError as error:
            errors.append(str(error))

    before = threading.stack_size(stack_size)
    thread = threading.Thread(target=call)
    thread.start()
    threading.stack_size(before)
    thread.join()
    assert "aten::neg" in errors[0] and "`base`" in errors[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("aten::add", "its overloads are aten::add.Tensor"),
        ("aten::gelo", "does not exist"),
        ("gelu", "namespace::name"),
    ],
)
def test_override_that_could_never_fire_is_refused(name, message):
    with pytest.raises(RuntimeError, match=message):
        pyinterp.override(name, lambda base, x: x)


def test_interpreters_of_the_standard_library_are_isolated_too(script):
    result = script("""
        import sys
        from concurrent import interpreters

        a, b = interpreters.create(), interpreters.create()
        for each in (a, b):
            each.exec("import pyinterp; x = pyinterp.zeros(1)")
        a.exec("pyinterp.override('aten::exp', lambda base, x: base(x) + 1)")
        for each in (a, b, a):
            each.exec("print(x.exp().item(), flush=True)")
        a.close()
        b.exec("print(x.exp().item(), pyinterp._C.trampolines(), flush=True)")
        b.close()
        assert "pyinterp" not in sys.modules
    """)
    assert (result.stdout, result.stderr) == ("2.0\n1.0\n2.0\n1.0 []\n", "")


def test_recursion_in_a_kernels_own_code_is_not_blamed_on_the_operator(x):
    def forever(*args):
        return forever()

    with (
        pyinterp.override("aten::neg", forever),
        pytest.raises(RecursionError, match=r"^maximum recursion depth"),
    ):
        x.neg()
