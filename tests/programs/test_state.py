"""Programs that write to their buffers, their instances, and programs with replaced weights."""

import copy
import pickle

import numpy as np
import pytest

import pyinterp
from pyinterp._stress.driver import resident_mb

from .archives import Graph, close, mlp, randn
from .descriptions import Builder, by_hand, fused_nodes, layered

ONES = np.ones((2, 3), np.float32)


@pytest.fixture
def smoother():
    """level.mul_(0.5).add_(x.mean(0)), which it also returns."""
    b = Builder()
    x, level = b.input("x", 2), b.weight("level", [4.0, 4.0, 4.0])
    halved = b.call("mul_.Tensor", level, b.weight("half", 0.5))
    return b.build(b.call("add_.Tensor", halved, b.call("mean.dim", x, [0])))


def level(instance):
    return instance(ONES).tolist()[0]


def test_each_instance_carries_its_own_state(smoother):
    first, second = smoother.instantiate(), smoother.instantiate()
    assert [level(first), level(first), level(second), level(first)] == [3, 2.5, 3, 2.25]
    assert smoother.state_names == ("level",)
    assert smoother.weights["level"].tolist() == [4, 4, 4]


def test_a_direct_call_names_the_remedy(smoother):
    with pytest.raises(RuntimeError, match=r"writes to level.*program\.instantiate\(\)"):
        smoother(ONES)


def test_a_result_does_not_change_with_later_calls(smoother):
    instance = smoother.instantiate()
    result = instance(ONES)
    instance(ONES)
    assert result.tolist() == [3, 3, 3]


def test_state_can_be_read_written_copied_and_reset(smoother):
    instance = smoother.instantiate()
    instance.state["level"].fill_(10)
    forks = [instance.copy(), copy.deepcopy(instance)]
    assert [level(instance), level(instance), *map(level, forks)] == [6, 4, 6, 6]
    instance.reset()
    assert instance.state["level"].tolist() == [4, 4, 4]
    assert instance.program.state_names == ("level",)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(instance)


def test_a_program_without_state_can_be_instantiated():
    program, x = layered(), randn(2, 32)
    instance = program.instantiate()
    assert instance.state == {}
    assert instance(x).tolist() == instance.copy()(x).tolist() == program(x).tolist()


@pytest.mark.parametrize("error", [LookupError, KeyboardInterrupt])
def test_a_failed_call_must_be_reset(smoother, error):
    def fail(base, *args, **kwargs):
        raise error

    instance = smoother.instantiate()
    with pyinterp.override("aten::mean.dim", fail), pytest.raises(error):
        instance(ONES)
    for use in (lambda: instance(ONES), instance.copy):
        with pytest.raises(RuntimeError, match=r"failed or was interrupted.*reset\(\)"):
            use()
    instance.reset()
    assert level(instance) == 3


def test_refused_arguments_lose_nothing(smoother):
    instance = smoother.instantiate()
    level(instance)
    with pytest.raises(TypeError, match="must have dtype float32"):
        instance(np.ones((2, 3)))
    assert level(instance) == 2.5


def test_an_instance_takes_one_call_at_a_time(smoother):
    instance = smoother.instantiate()

    def reenter(base, *args, **kwargs):
        for use in (lambda: instance(ONES), instance.reset, instance.copy):
            with pytest.raises(RuntimeError, match="one at a time"):
                use()
        return base(*args, **kwargs)

    with pyinterp.override("aten::mean.dim", reenter) as override:
        assert level(instance) == 3
        assert override.calls == 1


def test_an_instance_crosses_and_meets_each_callers_overrides(smoother):
    instance = smoother.instantiate()
    with pyinterp.Interpreter() as tenant:
        tenant.exec("import pyinterp; pyinterp.override('aten::mean.dim')(lambda b, *a: b(*a) * 8)")
        assert tenant.call(instance, ONES).tolist()[0] == 10
    assert level(instance) == 6


@pytest.mark.parametrize(
    "view",
    [("select.int", 0, 0), ("reshape", [2]), ("to.dtype", pyinterp.float32), ("detach",)],
    ids=lambda view: view[0],
)
def test_a_write_through_a_view_is_state(view):
    b = Builder()
    target, *args = view
    counts = b.weight("counts", [[0.0, 0.0]])
    b.call("add_.Tensor", b.call(target, counts, *args), 1)
    instance = b.build(b.call("sum", counts)).instantiate()
    assert [instance().item(), instance().item()] == [2, 4]


def test_a_write_to_a_copy_is_no_state():
    b = Builder()
    copied = b.call("to.dtype", b.weight("w", [1.0]), pyinterp.float64)
    program = b.build(b.call("add_.Tensor", copied, 1))
    assert program().tolist() == program().tolist() == [2]


def test_buffers_that_share_memory_do_so_in_an_instance():
    b, whole = Builder(), pyinterp.zeros(4)
    b.call("add_.Tensor", b.weight("part", whole[2:]), 1)
    program = b.build(b.call("clone", b.weight("whole", whole)))
    assert program.instantiate()().tolist() == [0, 0, 1, 1]
    with pytest.raises(ValueError, match=r"'part' cannot be replaced.*shares memory with 'whole'"):
        program.with_weights({"part": pyinterp.ones(2)})


def test_an_empty_cache_costs_only_what_is_written(tmp_path):
    graph = Graph()
    cache = graph.weight("cache", np.zeros((4096, 4096), np.float32))
    row = graph.call("copy_", graph.call("select.int", cache, 0, 1000), graph.input("x", 4096))
    path = graph.save(tmp_path, row)
    del graph
    before = resident_mb()
    program = pyinterp.load_program(path)
    instances = [program.instantiate() for _ in range(4)]
    for instance in instances:
        instance(np.ones(4096, np.float32))
    instances.append(instances[0].copy())
    assert resident_mb() - before < 20  # One whole copy would be 67 MB.
    assert instances[-1].state["cache"].sum().item() == 4096


def test_a_dynamic_size_may_be_zero(tmp_path):
    graph, output, _ = mlp()
    assert graph.load(tmp_path, output)(randn(0, 3)).shape == (0, 5)
    graph, x = Graph(), randn(1, 3)
    joined = graph.call("cat", [graph.input("cache", "n", 3), graph.input("x", 1, 3)])
    close(graph.load(tmp_path, joined)(randn(0, 3), x), x)


@pytest.mark.parametrize("decomposed", [False, True])
def test_replaced_weights_are_used_and_the_rest_shared(decomposed):
    program, x, head = layered(decomposed=decomposed), randn(2, 32), randn(32, 32, seed=99)
    fused, before = fused_nodes(program, x)
    variant = program.with_weights({"layers.2.down.weight": head})
    close(variant.weights["layers.2.down.weight"], head)
    expected = by_hand(variant, x)
    head[:] = 0  # It was copied.
    count, result = fused_nodes(variant, x)
    close(result, expected)
    assert count == fused
    assert program(x).tolist() == before.tolist() != result.tolist()
    shared = "layers.0.up.weight"
    assert variant.weights[shared].data_ptr() == program.weights[shared].data_ptr()


def test_a_fused_convolution_reads_replaced_weights():
    b = Builder()
    made = b.call("conv2d", b.input("x", 4), b.weight("w", randn(4, 3, 1, 1)))
    statistics = b.weight("mean", np.zeros(4, np.float32)), b.weight("var", np.ones(4, np.float32))
    program = b.build(b.call("batch_norm", made, None, None, *statistics, False, 0.1, 0.0, False))
    x, w, mean = randn(1, 3, 5, 5), randn(4, 3, 1, 1, seed=1), randn(4)
    program(x)
    count, result = fused_nodes(program.with_weights({"w": w, "mean": mean}), x)
    assert count == 2
    close(result, np.einsum("nchw,oc->nohw", x, w[..., 0, 0]) - mean[:, None, None])


def test_tied_weights_are_replaced_together():
    b, table = Builder(), pyinterp.ones(2)
    b.weight("embedding", table)
    program = b.build(b.call("neg", b.weight("head", table)))
    twos = pyinterp.full([2], 2.0)
    assert program.with_weights({"embedding": twos})().tolist() == [-2, -2]
    assert program.with_weights({"embedding": twos, "head": twos.clone()})().tolist() == [-2, -2]
    with pytest.raises(ValueError, match="'head' and 'embedding' are one tensor"):
        program.with_weights({"embedding": twos, "head": table})


def test_replaced_state_is_where_instances_start():
    b = Builder()
    b.call("add_.Tensor", b.weight("a", [0.0]), 1)
    program = b.build(b.call("add_.Tensor", b.weight("b", [0.0]), 10))
    start = pyinterp.ones(1).freeze()
    instance = program.with_weights({"a": start, "b": start}).instantiate()
    assert instance().tolist() == [11]


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        ({"up": randn(32)}, ValueError, "no weight 'up'"),
        ({"layers.0.up.bias": randn(3)}, ValueError, r"must have shape \(32,?\), not \(3,?\)"),
        ({"layers.0.up.bias": np.ones(32)}, ValueError, "must have dtype float32, not float64"),
        ({"layers.0.up.bias": [1.0]}, TypeError, "must be a plain CPU tensor"),
        ({0: randn(32)}, TypeError, "a name must be a str"),
    ],
)
def test_unfit_weights_are_named(weights, error, message):
    with pytest.raises(error, match=message):
        layered().with_weights(weights)


@pytest.mark.parametrize("target", ["batch_norm", "instance_norm", "native_batch_norm"])
@pytest.mark.parametrize("training", [True, False])
def test_running_statistics_are_state_in_training(target, training):
    b = Builder()
    statistics = b.weight("mean", [0.0, 0.0]), b.weight("var", [1.0, 1.0])
    args = [b.input("x", 3), b.weight("scale", [1.0, 1.0]), None, *statistics, training, 0.5, 1e-5]
    is_native = target == "native_batch_norm"
    y = b.call(target, *args, count=3)[0] if is_native else b.call(target, *args, False)
    program = b.build(y)
    assert program.state_names == (("mean", "var") if training else ())
    if training:
        instance = program.instantiate()
        for expected in (2, 3):
            instance(pyinterp.full([1, 2, 3], 4.0))
            assert instance.state["mean"].tolist() == [expected] * 2
