"""cond, while_loop, scan and map, and what reaches inside their bodies."""

import os

import numpy as np
import pytest

import pyinterp

from .archives import close, randn
from .descriptions import Builder, fused_nodes


def branches():
    """relu(linear(x)) in the module "positive" if x sums to more than 0, and otherwise -x."""
    b = Builder()

    def positive(x):
        with b.module("block.positive", "Linear"):
            return [b.call("relu", b.call("linear", x, b.weight("w", np.eye(2, dtype="f") * 3)))]

    x = b.input("x", 2)
    with b.module("block"):
        bodies = [b.body(positive), b.body(lambda x: [b.call("neg", x)])]
        flag = b.call("gt.Scalar", b.call("sum", x), 0)
        [y] = b.call("cond", flag, [x], bodies=bodies, count=1)
    return b.build(y)


def doubling_loop():
    """Doubles x until it reaches `limit`, and counts the steps. The result is then written to."""
    b = Builder()
    x, limit = b.input("x", 0), b.input("limit", 0)
    test = b.body(lambda n, x, limit: [b.call("lt.Tensor", x, limit)])
    step = b.body(lambda n, x, limit: [b.call("operator.add", n, 1), b.call("mul.Tensor", x, 2)])
    steps, y = b.call("while_loop", [0, x], [limit], bodies=[test, step], count=2)
    return b.build((steps, b.call("neg_", y)))


def test_cond_runs_one_branch_and_fuses_inside_it():
    program = branches()
    count, result = fused_nodes(program, pyinterp.tensor([[2.0, -1.0]]))
    assert (count, result.tolist()) == (2, [[6, 0]])
    assert program(pyinterp.tensor([[-2.0, 1.0]])).tolist() == [[2, -1]]
    assert program.operators["aten::neg"] == 1
    assert "= cond(cond_2_body_0, cond_2_body_1, " in program.code
    compile(program.code, "program", "exec")


def test_while_loop_carries_tensors_and_numbers():
    program, x = doubling_loop(), pyinterp.tensor(3.0)
    steps, result = program(x, pyinterp.tensor(20.0))
    assert (steps, result.item()) == (3, -24)
    steps, result = program(x, pyinterp.tensor(0.0))
    assert (steps, result.item(), x.item()) == (0, -3, 3)


def test_scan_and_map_go_through_the_first_dimension():
    b = Builder()
    xs, scale = b.input("xs", 2), b.input("scale", 0)

    def accumulate(total, x, scale):
        total = b.call("add.Tensor", total, x)
        return [total, b.call("mul.Tensor", total, scale)]

    start = b.weight("start", [0.0, 0.0])
    last, sums = b.call("scan", [start], [xs], [scale], bodies=[b.body(accumulate)], count=2)
    row_sum = b.body(lambda x: [b.call("sum", x)])
    program = b.build((last, sums, *b.call("map", [xs], [], bodies=[row_sum], count=1)))
    x, two = randn(5, 2), pyinterp.tensor(2.0)
    for got, expected in zip(program(x, two), [x.sum(0), x.cumsum(0) * 2, x.sum(1)], strict=True):
        close(got, expected)
    with pytest.raises(RuntimeError, match="scan: the first dimension must not be empty"):
        program(randn(0, 2), two)


def test_overrides_and_modules_reach_into_bodies():
    program, x = branches(), pyinterp.tensor([[2.0, -1.0]])
    assert [module.path for module in program.modules] == ["block", "block.positive"]
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import pyinterp; pyinterp.override('aten::neg', where='block')(lambda b, x: x)"
        )
        assert tenant.call(program, -x).tolist() == [[-2, 1]]
    assert program(-x).tolist() == [[2, -1]]
    with (
        pyinterp.override_module("block", lambda base, x: base(x) + 1),
        pyinterp.override_module("*.positive", lambda base, x: base(x) * 10),
    ):
        assert program(x).tolist() == [[61, 1]]
    variant = program.with_weights({"w": np.eye(2, dtype="f")})
    assert variant(x).tolist() == [[2, 0]]


@pytest.mark.parametrize("as_operand", [False, True])
def test_a_write_in_a_body_is_state(as_operand):
    b = Builder()
    total = b.weight("total", [0.0])
    body = b.body(lambda x, given: [b.call("add_.Tensor", given if as_operand else total, x)])
    xs = b.input("xs", 1)
    b.call("map", [xs], [total], bodies=[body], count=1)
    instance = b.build(b.call("clone", total)).instantiate()
    assert [instance(pyinterp.ones(3)).item() for _ in range(2)] == [3, 6]


def test_an_endless_loop_can_be_interrupted():
    started, starting = os.pipe()
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import os, pyinterp\n"
            "@pyinterp.override('aten::mul.Tensor')\n"
            "def once(base, *args):\n"
            f"    once.remove(); os.write({starting}, b'.'); return base(*args)"
        )
        future = tenant.submit(doubling_loop(), pyinterp.tensor(0.0), pyinterp.tensor(1.0))
        os.read(started, 1)
        tenant.interrupt()
        with pytest.raises(pyinterp.Interrupted):
            future.result()
    os.close(started), os.close(starting)


def test_a_body_s_missing_operator_is_named_before_anything_runs():
    b = Builder()
    body = b.body(lambda x: [b.call("nowhere::op", x)])
    program = b.build(b.call("map", [b.input("xs", 1)], [], bodies=[body], count=1))
    assert program.missing_operators() == ["nowhere::op"]


@pytest.mark.parametrize(
    ("args", "bodies", "message"),
    [
        ((True,), 2, "cond takes 2 arguments"),
        ((True, [1]), 1, "cond takes 2 bodies, not 1"),
        ((True, 1), 2, "argument 1 of cond must be a list"),
        ((True, [1, 2]), 2, "takes 1 values, but is given 2"),
    ],
)
def test_inconsistent_control_flow_is_refused(args, bodies, message):
    b = Builder()
    result = b.call("cond", *args, bodies=[b.body(lambda x: [x])] * bodies, count=1)
    with pytest.raises(ValueError, match=message):
        b.build(result)
