"""trace_program."""

import numpy as np
import pytest

import pyinterp

from .archives import close, randn


def tensor(*shape, seed=0):
    return pyinterp.from_dlpack(randn(*shape, seed=seed)).clone()


def test_code_shows_the_overloads():
    program = pyinterp.trace_program(lambda x: x + x, tensor(2))
    assert program.code == "def forward(x):\n    add = ops.aten.add.Tensor(x, x)\n    return add\n"


def test_replays_on_other_values_and_its_code_runs():
    weight = tensor(4, 3)

    def forward(x, pair, scale):
        first, second = pyinterp.nn.functional.linear(x, weight).split(2, dim=1)
        best, at = (first * scale + pair[0]).max(1)
        fill = pyinterp.full([2], float("-inf"), dtype=pyinterp.float64, device="cpu")
        return {"best": best.add_(1), "rest": (at, pyinterp.cat([second, pair[1]]), fill)}

    program = pyinterp.trace_program(forward, tensor(2, 3), [tensor(2), tensor(1, 2)], 0.5)
    names = {"ops": pyinterp.ops, "weights": program.weights, "pyinterp": pyinterp}
    exec(program.code, names)
    inputs = tensor(2, 3, seed=1), [tensor(2, seed=1), tensor(1, 2, seed=1)], 0.5
    expected = forward(*inputs)
    for result in program(*inputs), names["forward"](*inputs):
        close(result["best"], expected["best"])
        for ours, theirs in zip(result["rest"], expected["rest"], strict=True):
            np.testing.assert_array_equal(ours, theirs)
    assert "aten::linear" in program.operators


def test_shapes_and_plain_arguments_are_fixed():
    program = pyinterp.trace_program(lambda x, by: x * by, randn(2), 3)
    close(program(randn(2)), 3 * randn(2))
    with pytest.raises(ValueError, match="must be 2, as when it was traced"):
        program(randn(5))
    with pytest.raises(ValueError, match="'by' was fixed to 3"):
        program(randn(2), 4)


def test_one_tensor_given_twice_is_two_inputs_and_tracing_changes_neither():
    x = tensor(2)
    program = pyinterp.trace_program(lambda a, b: a.sub_(b), x, x)
    close(x, randn(2))
    close(program(x, tensor(2, seed=1)), randn(2) - randn(2, seed=1))


def test_constants_are_copied_unless_they_are_frozen():
    mine, frozen = tensor(2), tensor(2, seed=1).freeze()
    program = pyinterp.trace_program(lambda x: x * mine + frozen, tensor(2))
    mine.zero_()
    close(program(randn(2)), randn(2) ** 2 + randn(2, seed=1))
    assert program.weights["constant_1"].data_ptr() == frozen.data_ptr()


def test_writing_to_a_constant_is_refused():
    total = tensor(2)
    with pytest.raises(NotImplementedError, match="writes to 'constant_0'"):
        pyinterp.trace_program(lambda x: total.add_(x), tensor(2))


@pytest.mark.parametrize("read", [bool, float, lambda x: x.item()])
def test_reading_data_is_refused(read):
    with pytest.raises(RuntimeError, match="depends on a tensor's data"):
        pyinterp.trace_program(lambda x: x * read(x.sum()), tensor(2))


def test_a_tenants_trace_keeps_none_of_its_overrides_and_outlives_it():
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import pyinterp\n"
            "pyinterp.override('aten::relu')(lambda base, x: base(x) * 2)\n"
            "program = pyinterp.trace_program(lambda x: x.relu(), pyinterp.ones(3))"
        )
        program = tenant.eval("program")
        close(tenant.call(program, randn(3)), 2 * np.maximum(randn(3), 0))
    close(program(randn(3)), np.maximum(randn(3), 0))


def test_modules_and_their_weights_are_recorded_call_by_call():
    weight = tensor(3, 3)

    @pyinterp.module_scope("block", "Block", {"proj.weight": weight})
    def block(x):
        with pyinterp.module_scope("proj", "Linear"):
            y = pyinterp.nn.functional.linear(x, weight)
        return y.tanh()

    with pyinterp.module_scope("elsewhere"):
        program = pyinterp.trace_program(lambda x: block(block(x)).neg(), tensor(3))
    assert [(module.path, module.type) for module in program.modules] == [
        ("block", "Block"),
        ("block.proj", "Linear"),
    ]
    assert list(program.weights) == ["block.proj.weight"]
    with pyinterp.Interpreter() as tenant:
        tenant.exec("import pyinterp; pyinterp.override_module('block')(lambda base, x: x * 3)")
        close(tenant.call(program, randn(3)), -9 * randn(3))


def _through_a_view(x):
    buffer = pyinterp.zeros(2)
    buffer[:1].copy_(x[:1])
    return x * buffer.tolist()[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / max(x.tolist()),
        lambda x: x * memoryview(x + 1)[0],
        lambda x: x * float(x.numpy()[0]),
        lambda x: x * pyinterp.rand(1).tolist()[0],
        lambda x: pyinterp.from_dlpack(x) + 1,
        lambda x: x.as_subclass(pyinterp.Tensor) + 1,
        _through_a_view,
    ],
    ids=["tolist", "buffer", "numpy", "random", "dlpack", "alias", "written"],
)
def test_no_value_that_varies_becomes_a_constant(function):
    with pytest.raises(RuntimeError, match="trace_program"):
        pyinterp.trace_program(function, pyinterp.ones(2))


def test_constants_may_be_read_and_anything_printed(capsys):
    def function(x):
        print(x)
        return x * pyinterp.arange(4).tolist()[3]

    assert pyinterp.trace_program(function, pyinterp.ones(1))(pyinterp.tensor([2.0])).item() == 6
    assert capsys.readouterr().out == "tensor([1.])\n"
