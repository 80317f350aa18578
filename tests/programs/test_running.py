"""Calling a program: inputs, outputs, sizes, views, and what each tenant sees."""

import operator
import time
import weakref

import numpy as np
import pytest

import pyinterp

from .archives import Graph, Ref, Size, close, mlp, randn

DOUBLE_RELU = "pyinterp.override('aten::relu')(lambda base, x: base(x) * 2)"


def tenant(source=""):
    interpreter = pyinterp.Interpreter()
    interpreter.exec(f"import pyinterp\n{source}")
    return interpreter


@pytest.fixture
def program(tmp_path):
    graph, output, _ = mlp()
    return graph.load(tmp_path, output)


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_takes_arrays_and_tensors_by_position_or_name(program, rows):
    x = randn(rows, 3)
    for result in program(x), program(x=pyinterp.from_dlpack(x)), program(np.asfortranarray(x)):
        assert isinstance(result, pyinterp.Tensor)
        close(result, mlp()[2](x))


def test_describes_itself(program):
    [port] = program.inputs
    assert (port.name, port.dtype, port.shape) == ("x", pyinterp.float32, ("n", 3))
    assert [port.name for port in program.outputs] == ["output"]
    assert program.operators == {"aten::linear": 1, "aten::relu": 1}
    assert "ops.aten.linear.default(x, weights['w'], weights['b'])" in program.code
    assert repr(program) == "<pyinterp.Program (x) -> output>"


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((), {}, TypeError, r"input 'x' is missing; the program takes \(x\)"),
        ((), {"y": randn(2, 3)}, TypeError, r"no input 'y'; it takes \(x\)"),
        ((randn(2, 3),) * 2, {}, TypeError, "got 2 inputs"),
        ((randn(2, 3),), {"x": randn(2, 3)}, TypeError, "given twice"),
        (([1.0],), {}, TypeError, "'x' must be a tensor or a NumPy array"),
        ((object(),), {}, TypeError, "'x' must be a tensor or a NumPy array"),
        ((np.ones((2, 3)),), {}, TypeError, "'x' must have dtype float32, not float64"),
        ((randn(3),), {}, ValueError, r"2 dimensions, but its shape is \(3,?\)"),
        ((randn(2, 4),), {}, ValueError, r"dimension 1 of input 'x' must be 3; got x \(2, 4\)"),
    ],
)
def test_wrong_inputs_are_named(program, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        program(*args, **kwargs)


def test_an_argument_that_holds_itself_is_refused(program):
    looped, doubled = [], [1]
    looped += [looped, looped]
    for _ in range(30):
        doubled = [doubled, doubled]
    for argument in looped, doubled:
        with pytest.raises(ValueError, match="an argument may hold at most"):
            program(argument)


def test_several_outputs_are_a_tuple_or_a_dict(tmp_path):
    graph, x = Graph(), randn(2, 3)
    values, indices = graph.call("max.dim", graph.input("x", 2, 3), 1, count=2)
    as_tuple = graph.load(tmp_path, values, indices)(x)
    as_dict = graph.load(tmp_path, best=values, at=indices)(x)
    assert (type(as_tuple), list(as_dict)) == (tuple, ["best", "at"])
    for best, at in as_tuple, as_dict.values():
        close(best, x.max(1))
        close(at, x.argmax(1))
    assert isinstance(graph.load(tmp_path, best=values)(x), pyinterp.Tensor)


def test_dynamic_sizes_keep_their_ranges_and_relations(tmp_path):
    graph = Graph()
    x = graph.input("x", "n")
    graph.input("y", "n", "Add(Mul(Integer(2), Symbol('n')), Integer(1))")
    graph.input("z", "Mul(Integer(3), Symbol('m'))")
    graph.ranges |= {"n": {"min_val": 3, "max_val": 9}, "m": {"min_val": 2, "max_val": 4}}
    graph.guards += ["L['x'].size()[0] % 2 == 0 or L['z'].size()[0] > 6", "L['x'].stride()[0] == 1"]
    program = graph.load(tmp_path, x)
    assert program.inputs[1].shape == ("n", "2*n + 1")

    def run(x, y, z):
        return program(randn(x), randn(*y), randn(z))

    close(run(4, (4, 9), 3), randn(4))
    close(run(3, (3, 7), 12), randn(3))
    for sizes, message in [
        ((2, (2, 5), 3), "input 'x' must be at least 3"),
        ((10, (10, 21), 3), "input 'x' must be at most 9"),
        ((4, (6, 9), 3), "input 'y' must be the same as dimension 0 of input 'x'"),
        ((4, (4, 8), 3), r"input 'y' must be 2\*n \+ 1"),
        ((4, (4, 9), 4), r"input 'z' must be of the form 3\*m"),
        ((4, (4, 9), 15), "input 'z' must be at most 12"),
        ((3, (3, 7), 6), r"needs L\['x'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(*sizes)


@pytest.mark.parametrize("name", "add sub mul floordiv mod truediv pow lt and_ rshift".split())
@pytest.mark.parametrize("other", [2, -3])
def test_arithmetic_on_sizes_is_pythons(tmp_path, name, other):
    graph = Graph()
    size = graph.call("sym_size.int", graph.input("x", "n"), 0, returns=Size)
    program = graph.load(tmp_path, graph.call(f"_operator.{name}", other, size, returns=Size))
    result, expected = program(randn(7)), getattr(operator, name)(other, 7)
    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "other", "message"), [("pow", 99, "64 bits"), ("floordiv", 0, "by zero")]
)
def test_impossible_arithmetic_raises(tmp_path, name, other, message):
    graph = Graph()
    size = graph.call("sym_size.int", graph.input("x", "n"), 0, returns=Size)
    program = graph.load(tmp_path, graph.call(f"_operator.{name}", size, other, returns=Size))
    with pytest.raises(ValueError, match=message):
        program(randn(7))


def test_in_place_shape_changes_are_views(tmp_path):
    graph = Graph()
    y = graph.call("unsqueeze_", graph.call("neg", graph.input("x", 2, 3)), 0)
    y = graph.call("add_.Tensor", graph.call("transpose_", y, 0, 2), 1)
    close(graph.load(tmp_path, y)(randn(2, 3)), 1 - randn(2, 3).T[..., None])


def wrapped(wrapper, *settings):
    inner, graph = Graph(), Graph()
    a = inner.input("a", 2, 2)
    body = {"as_graph": {"name": "body", "graph": inner.graph(inner.call("mm", a, a))}}
    x = graph.input("x", 2, 2)
    inside = graph.call(f"torch.ops.higher_order.{wrapper}", *settings, body, x)
    return graph, inside, graph.call("mm", x, x)


def test_wrappers_are_inlined_and_autocast_ends_with_its_block(tmp_path):
    def dtypes(wrapper, *settings):
        graph, *outputs = wrapped(wrapper, *settings)
        return [y.dtype for y in graph.load(tmp_path, *outputs)(randn(2, 2))]

    full, low, code = pyinterp.float32, pyinterp.bfloat16, {"as_scalar_type": 13}
    assert dtypes("wrap_with_set_grad_enabled", False) == [full, full]
    assert dtypes("wrap_with_autocast", "cpu", code, True, False) == [low, full]
    assert dtypes("wrap_with_autocast", "cuda", code, True, False) == [full, full]
    with pyinterp.autocast("cpu"):
        assert dtypes("wrap_with_autocast", "cpu", code, False, False) == [full, low]


OTHER_STRIDES = """
@pyinterp.override("aten::scaled_dot_product_attention")
def attention(base, q, k, v):
    return (q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5).softmax(-1) @ v
"""


def attention_then_view():
    graph = Graph()
    q = graph.call("transpose.int", graph.input("x", 1, 5, 2, 4), 1, 2)
    y = graph.call("scaled_dot_product_attention", q, q, q)
    return graph, y, graph.call("view", graph.call("transpose.int", y, 1, 2), [5, 8])


def test_a_view_copies_after_an_attention_override_with_other_strides(tmp_path):
    graph, _, flat = attention_then_view()
    program, x = graph.load(tmp_path, flat), randn(1, 5, 2, 4)
    with tenant(OTHER_STRIDES) as other:
        close(other.call(program, x), program(x))
        assert other.eval("pyinterp.registrations()[0].calls") == 1


@pytest.mark.parametrize("write_to_view", [True, False])
def test_a_view_that_is_written_through_never_copies(tmp_path, write_to_view):
    graph, y, flat = attention_then_view()
    graph.call("zero_", flat if write_to_view else y)
    program = graph.load(tmp_path, y, flat)
    with tenant(OTHER_STRIDES) as other, pytest.raises(RuntimeError, match="aten::view"):
        other.call(program, randn(1, 5, 2, 4))


def test_a_view_that_the_callers_own_operator_writes_never_copies(tmp_path):
    graph = Graph()
    flat = graph.call("view", graph.input("x", 2, 3), [6])
    graph.call("torch.ops.demo.visit.default", flat, count=0)
    program, x = graph.load(tmp_path, flat), np.asfortranarray(randn(2, 3))

    def defining(annotation):
        return tenant(
            "library = pyinterp.library.Library('demo', 'DEF')\n"
            f"library.define('visit(Tensor{annotation} x) -> ()')\n"
            "library.impl('visit', lambda x: None, 'CPU')"
        )

    with defining("") as reader, defining("(a!)") as writer:
        close(reader.call(program, x), x.ravel())
        with pytest.raises(RuntimeError, match="aten::view"):
            writer.call(program, x)


def test_an_operator_with_effects_is_called_without_its_token(tmp_path):
    graph, op = Graph(), {"as_operator": "torch.ops.aten.neg.default"}
    graph.inputs.append({"as_tensor": {"name": "token"}})
    graph.specs.append({"token": {"arg": {"name": "token"}}})
    x = graph.input("x", 3)
    _, y = graph.call("torch.ops.higher_order.with_effects", Ref("token"), op, x, count=2)
    close(graph.load(tmp_path, y)(randn(3)), -randn(3))


def test_as_strided_reads_the_layout_that_export_saw(tmp_path):
    graph, x = Graph(), randn(3, 4)
    program = graph.load(tmp_path, graph.call("as_strided", graph.input("x", 3, 4), [4], [1]))
    close(program(np.asfortranarray(x)), x[0])


def test_each_tenant_gets_its_own_overrides_on_shared_weights(program):
    x = randn(64, 3)
    alone = np.asarray(program(x))
    with tenant() as plain, tenant(DOUBLE_RELU) as doubled:
        runs = [(t, t.submit(program, x)) for _ in range(50) for t in (plain, doubled)]
        for interpreter, run in runs:
            if interpreter is plain:
                np.testing.assert_array_equal(run.result(), alone)
            else:
                close(run.result(), 2 * alone)
        for interpreter in plain, doubled:
            interpreter.prepare_main(program=program)
            pointer = interpreter.eval("program.weights['w'].data_ptr()")
            assert pointer == program.weights["w"].data_ptr()


def test_an_output_that_is_a_weight_cannot_be_written(tmp_path):
    graph = Graph()
    weight = graph.weight("w", randn(2, 3))
    for output in graph.load(tmp_path, weight, graph.call("t", weight))():
        with pytest.raises(RuntimeError, match="frozen"):
            output.zero_()


def test_arithmetic_on_sizes_cannot_pass_a_tensor_along(tmp_path):
    graph = Graph()
    y = graph.call("neg", graph.input("x", 3))
    program = graph.load(tmp_path, graph.call("relu", graph.call("torch.sym_ite", True, y, y)))
    with pytest.raises(TypeError, match="not a number"):
        program(randn(3))


def custom(tmp_path):
    graph = Graph()
    y = graph.call("torch.ops.demo.scale.default", graph.input("x", 3), shift=1)
    return graph.load(tmp_path, y)


def define_scale(factor, scope=""):
    return f"""
library = pyinterp.library.Library("demo", "DEF"{scope})
library.define("scale(Tensor x, float by={factor}, *, int shift=0) -> Tensor")
library.impl("scale", lambda x, by={factor}, *, shift=0: x * by + shift, "CPU")
"""


def test_a_custom_operator_is_the_calling_tenants(tmp_path):
    program, x = custom(tmp_path), randn(3)
    with tenant(define_scale(2.0)) as two, tenant(define_scale(3.0)) as three:
        close(two.call(program, x), 2 * x + 1)
        close(three.call(program, x), 3 * x + 1)
        assert program.missing_operators() == ["demo::scale"]


def test_a_custom_operator_may_be_hosted(tmp_path):
    program, x, names = custom(tmp_path), randn(3), {"pyinterp": pyinterp}
    exec(define_scale(5.0, ", scope='process'"), names)
    with names["library"], tenant() as plain:
        close(plain.call(program, x), 5 * x + 1)
    assert program.missing_operators() == ["demo::scale"]


def test_all_missing_operators_are_named_before_anything_runs(tmp_path):
    graph = Graph()
    y = graph.call("add_.Tensor", graph.input("x", 3), 1)
    y = graph.call("no_such.op", graph.call("torch.ops.demo.first.default", y))
    x = randn(3)
    with pytest.raises(NotImplementedError, match=r"demo::first, aten::no_such\.op\. Supply"):
        graph.load(tmp_path, y)(x)
    np.testing.assert_array_equal(x, randn(3))


def test_intermediates_are_freed_after_their_last_use(tmp_path):
    graph = Graph()
    y = graph.call("cos", graph.call("sin", graph.input("x", 3)))
    program, made = graph.load(tmp_path, graph.call("tan", y)), []

    def sin(base, x):
        array = np.sin(np.asarray(x))
        made.append(weakref.ref(array))
        return pyinterp.from_dlpack(array)

    def tan(base, x):
        result = base(x)  # A call from Python also releases what was dropped without the GIL.
        made.append(made[0]() is None)
        return result

    handlers = {"aten::sin": sin, "aten::cos": lambda base, x: base(x), "aten::tan": tan}
    overrides = [pyinterp.override(name)(handler) for name, handler in handlers.items()]
    try:
        program(randn(3))
    finally:
        for override in overrides:
            override.remove()
    assert made[1]


OTHER_THREAD_RUNS_MEANWHILE = """
import sys, threading
sys.setswitchinterval(1000)  # So the other thread runs only if this one gives up the GIL.
go, ran = threading.Event(), []
other = threading.Thread(target=lambda: go.wait() and ran.append(True))
other.start()
go.set()
seen = any(program(x) is not None and ran for _ in range(1_000_000))
other.join()
"""


def test_a_run_holds_no_gil(program):
    with tenant() as busy:
        busy.prepare_main(program=program, x=randn(1, 3))  # Too small for a kernel to release it.
        busy.exec(OTHER_THREAD_RUNS_MEANWHILE)
        assert busy.eval("seen")


def test_an_interrupt_stops_a_run_between_nodes(tmp_path):
    graph = Graph()
    x, progress = graph.input("x", 1000, 1000), graph.input("progress", 1)
    for _ in range(2000):
        graph.call("add_.Tensor", progress, 1)
        graph.call("mm", x, x)
    program, progress = graph.load(tmp_path, x), pyinterp.zeros(1)
    with tenant() as busy:
        running = busy.submit(program, randn(1000, 1000), progress)
        while not progress.item() and not running.done():
            time.sleep(0.001)
        busy.interrupt()
        assert isinstance(running.exception(), pyinterp.Interrupted)
    assert 0 < progress.item() < 2000
