"""Speed never hides an operator: fused stretches give way to any override of what they skip."""

import operator
from collections import Counter

import numpy as np
import pytest

import pyinterp

from .archives import Graph, Size, close, randn


def linear(graph, x, outputs, inputs):
    name = f"w{len(graph.nodes)}"
    weight, bias = (
        graph.weight(name, randn(outputs, inputs)),
        graph.weight(f"b{name}", randn(outputs)),
    )
    return graph.call("linear", x, weight, bias)


def encoder(graph):
    x = graph.input("x", 2, 3, 8)
    y = linear(graph, graph.call("gelu", linear(graph, x, 20, 8)), 8, 20)
    y = graph.call("add.Tensor", graph.call("dropout", y, 0.1, False), x)
    y = graph.call("silu", graph.call("linear", y, graph.weight("plain", randn(8, 8))))
    return graph.call("relu", linear(graph, graph.call("transpose.int", y, 0, 1), 4, 8))


def decomposed(graph):
    x = graph.input("x", 2, 3, 8)
    batch = graph.call("sym_size.int", x, 0, returns=Size)
    rows = graph.call("view", x, [-1, 8])
    weight = graph.call("permute", graph.weight("w", randn(8, 8)), [1, 0])
    y = graph.call("addmm", graph.weight("b", randn(8)), rows, weight)
    y = graph.call("view", y, [graph.call("_operator.mul", batch, 1, returns=Size), 3, 8])
    y = graph.call("add.Tensor", x, graph.call("clone", y))
    return graph.call("gelu", y, approximate="tanh")


def gpt2(graph, cube=3.0):
    x = graph.input("x", 6, 8)
    y = graph.call("addmm", graph.weight("b", randn(12)), x, graph.weight("w", randn(8, 12)))
    y = graph.call("view", y, [2, 3, 12])
    half = graph.call("mul.Tensor", y, 0.5)
    inner = graph.call("mul.Tensor", graph.call("pow.Tensor_Scalar", y, cube), 0.044715)
    inner = graph.call("mul.Tensor", graph.call("add.Tensor", y, inner), 0.7978845608028654)
    return graph.call("mul.Tensor", half, graph.call("add.Tensor", graph.call("tanh", inner), 1.0))


def convolution(graph, x, core=False):
    name = len(graph.nodes)
    weight = graph.weight(f"w{name}", randn(4, 4, 3, 3, seed=name))
    statistics = [graph.weight(f"s{name}_{i}", randn(4, seed=i) ** 2 + 0.5) for i in range(4)]
    if core:
        y = graph.call("convolution", x, weight, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1)
        norm = "_native_batch_norm_legit_no_training"
        return graph.call(norm, y, *statistics, 0.1, 1e-3, count=3)[0]
    y = graph.call("conv2d", x, weight, None, [1, 1], [1, 1])
    return graph.call("batch_norm", y, *statistics, False, 0.1, 1e-3, False)


def resnet(graph, core=False):
    x = graph.call("relu", convolution(graph, graph.input("x", 2, 4, 6, 6), core))
    x = graph.call("max_pool2d", x, [2, 2])
    main, side = convolution(graph, x, core), convolution(graph, x, core)
    return graph.call("relu", graph.call("add.Tensor" if core else "add_.Tensor", main, side))


def attention(graph, safe=True, dim=-1, leak=False, masked=-1e9):
    x = graph.input("x", 2, 3, 5, 4)
    # The first query may see no key at all.
    mask = graph.weight("mask", np.triu(np.full((5, 5), -np.inf if safe else masked, np.float32)))

    def product(a, b, rows, inner, columns):
        flat = [
            graph.call(
                "view",
                graph.call(
                    "clone",
                    graph.call("expand", side, [2, 3, *shape]),
                    memory_format={"as_memory_format": 1},
                ),
                [6, *shape],
            )
            for side, shape in [(a, (rows, inner)), (b, (inner, columns))]
        ]
        return graph.call("view", graph.call("bmm", *flat), [2, 3, rows, columns])

    k, v = graph.call("cos", x), graph.call("sin", x)
    q = graph.call("mul.Scalar", x, 0.7)
    k = graph.call("mul.Scalar", graph.call("permute", k, [0, 1, 3, 2]), 0.7)
    scores = graph.call("add.Tensor", product(q, k, 5, 4, 5), mask)
    weights = graph.call("_softmax", scores, dim, False)
    if safe:
        allowed = graph.call("logical_not", graph.call("eq.Scalar", scores, float("-inf")))
        empty = graph.call("logical_not", graph.call("any.dim", allowed, -1, True))
        weights = graph.call("where.self", empty, graph.call("full_like", weights, 0), weights)
    result = product(weights, v, 5, 5, 4)
    return graph.call("matmul", weights, result) if leak else result


def decoder(graph):
    x = graph.input("x", 1, 4, 1, 16)
    variance = graph.call("mean.dim", graph.call("pow.Tensor_Scalar", x, 2), [-1], True)
    x = graph.call("mul.Tensor", x, graph.call("rsqrt", graph.call("add.Tensor", variance, 1e-5)))
    x = graph.call("to.dtype", x, {"as_scalar_type": 7})
    x = graph.call("mul.Tensor", graph.weight("norm", randn(16)), x)

    straight = graph.call("mul.Tensor", x, graph.weight("cos", randn(16, seed=1)))
    lower, upper = (graph.call("slice.Tensor", x, 3, *ends) for ends in [(0, 8), (8, 2**63 - 1)])
    turned = graph.call("cat", [graph.call("neg", upper), lower], -1)
    turned = graph.call("mul.Tensor", turned, graph.weight("sin", randn(16, seed=2)))
    q = graph.call("add.Tensor", straight, turned)

    def repeated(name, seed):
        heads = graph.call("unsqueeze", graph.weight(name, randn(1, 2, 9, 16, seed=seed)), 2)
        return graph.call("reshape", graph.call("expand", heads, [1, 2, 2, 9, 16]), [1, 4, 9, 16])

    mask = graph.weight("mask", np.arange(9)[None] < 6)
    return graph.call("scaled_dot_product_attention", q, repeated("k", 1), repeated("v", 2), mask)


def gated(graph):
    x = graph.input("x", 3, 8)
    gate = graph.call("silu", linear(graph, x, 20, 8))
    return graph.call("mul.Tensor", gate, linear(graph, x, 20, 8))


def broadcast_gate(graph):
    x = graph.input("x", 3, 8)
    return graph.call("mul.Tensor", linear(graph, x, 1, 8), linear(graph, x, 20, 8))


def safe_softmax(graph):
    return graph.call("_safe_softmax", graph.input("x", 2, 3), -1)


def reused(graph):
    y = linear(graph, graph.input("x", 3, 8), 8, 8)
    return graph.call("sub.Tensor", graph.call("relu", y), y)


def broadcast_residual(graph):
    x = graph.input("x", 3, 8)
    row = graph.call("select.int", x, 0, 0)
    return graph.call("relu", graph.call("add.Tensor", linear(graph, x, 8, 8), row))


def scaled_residual(graph):
    x = graph.input("x", 3, 8)
    return graph.call("add.Tensor", linear(graph, x, 8, 8), x, alpha=2)


def written_residual(graph):
    x = graph.call("neg", graph.input("x", 3, 8))
    alias = graph.call("t", x)
    graph.call("add_.Tensor", x, linear(graph, graph.call("abs", x), 8, 8))
    return alias


def regrouped_columns(graph):
    y = graph.call("view", linear(graph, graph.input("x", 3, 8), 8, 8), [6, 4])
    return graph.call("relu", y)


def written_through_a_view(graph):
    y = convolution(graph, graph.input("x", 2, 4, 6, 6))
    graph.call("mul_.Tensor", graph.call("reshape", y, [2, -1]), 2)
    return y


def reads_a_stride(graph):
    y = convolution(graph, graph.input("x", 2, 4, 6, 6))
    return graph.call("mul.Tensor", y, graph.call("sym_stride.int", y, 1, returns=Size))


GRAPHS = {
    **{
        f.__name__: f
        for f in (encoder, decomposed, gpt2, resnet, attention, decoder, gated, safe_softmax)
    },
    "eager_attention": lambda graph: attention(graph, safe=False),
    "core_resnet": lambda graph: resnet(graph, core=True),
}
NEAR_MISSES = {
    **{f.__name__: f for f in (reused, broadcast_residual, scaled_residual, written_residual)},
    **{f.__name__: f for f in (regrouped_columns, written_through_a_view, reads_a_stride)},
    "broadcast_gate": broadcast_gate,
    "another_power": lambda graph: gpt2(graph, cube=2.0),
    "no_key_allowed": lambda graph: attention(graph, safe=False, masked=-np.inf),
    "another_softmax": lambda graph: attention(graph, safe=False, dim=-2),
    "attention_weights_reused": lambda graph: attention(graph, leak=True),
}


def load(tmp_path, build):
    graph = Graph()
    program = graph.load(tmp_path, build(graph))
    return program, randn(*program.inputs[0].shape)


def node_by_node(program, x):
    names = {"ops": pyinterp.ops, "weights": program.weights, "operator": operator}
    exec("import pyinterp\n" + program.code, names)
    return names["forward"](pyinterp.from_dlpack(x))


@pytest.mark.parametrize("name", GRAPHS | NEAR_MISSES)
def test_agrees_with_running_each_node(tmp_path, name):
    program, x = load(tmp_path, (GRAPHS | NEAR_MISSES)[name])
    result, expected = program(x), node_by_node(program, x)
    close(result, expected)
    assert result.stride() == expected.stride()


COUNT_CALLS = """
import pyinterp

def count_calls(names, program, x):
    overrides = [pyinterp.override(name)(lambda base, *a, **k: base(*a, **k)) for name in names]
    result = program(x)
    for override in overrides:
        override.remove()
    return result, {name: each.calls for name, each in zip(names, overrides) if each.calls}
"""
EVERY_OPERATOR = [
    getattr(packet, overload).name()
    for packet in (getattr(pyinterp.ops.aten, name) for name in pyinterp.ops.aten)
    for overload in packet
]


@pytest.mark.parametrize("name", GRAPHS)
def test_an_override_of_any_operator_inside_sees_every_call(tmp_path, name):
    program, x = load(tmp_path, GRAPHS[name])
    alone = np.asarray(program(x))
    with pyinterp.Interpreter() as tenant:
        tenant.exec(COUNT_CALLS)
        # With every operator overridden, no path can skip anything.
        _, unfused = tenant.call("count_calls", EVERY_OPERATOR, program, x)
        assert unfused.keys() >= program.operators.keys()
        for op, count in unfused.items():
            result, counts = tenant.call("count_calls", [op], program, x)
            close(result, alone)
            assert counts == {op: count}
            np.testing.assert_array_equal(program(x), alone)
        np.testing.assert_array_equal(tenant.call(program, x), alone)


def fused_nodes(tenant, program, x):
    tenant.prepare_main(program=program, x=x)
    tenant.exec("from pyinterp._C import fused_nodes")
    before, _, after = tenant.eval("fused_nodes(), program(x), fused_nodes()")
    return after - before


@pytest.mark.parametrize(
    ("name", "op", "fused", "fused_with_override"),
    [
        ("encoder", "aten::gelu", 9, 8),
        ("encoder", "aten::addmm", 9, 0),
        ("decomposed", "aten::gelu", 7, 6),
        ("gpt2", "aten::tanh", 10, 1),
        ("resnet", "aten::relu", 9, 7),
        ("core_resnet", "aten::add.Tensor", 9, 7),
        ("attention", "aten::bmm", 27, 0),
        ("eager_attention", "aten::_softmax", 21, 0),
        ("gated", "aten::mul.Tensor", 4, 3),
        ("decoder", "aten::rsqrt", 21, 14),
        ("decoder", "aten::neg", 21, 14),
        ("decoder", "aten::clone", 21, 14),
    ],
)
def test_only_the_overriding_tenant_leaves_the_fused_path(
    tmp_path, name, op, fused, fused_with_override
):
    program, x = load(tmp_path, GRAPHS[name])
    with pyinterp.Interpreter() as plain, pyinterp.Interpreter() as overriding:
        overriding.exec(
            f"import pyinterp; pyinterp.override({op!r})(lambda *a, **k: NotImplemented)"
        )
        assert fused_nodes(overriding, program, x) == fused_with_override
        assert fused_nodes(plain, program, x) == fused


def test_a_mode_sees_every_node(tmp_path):
    program, x = load(tmp_path, gpt2)
    seen = Counter()

    class Counting(pyinterp.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen[op.name()] += 1
            return op(*args, **(kwargs or {}))

    with Counting():
        program(x)
    assert seen == program.operators


def test_an_override_gets_the_strides_that_pytorch_would_give(tmp_path):
    program, x = load(tmp_path, resnet)
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import pyinterp\n"
            "@pyinterp.override('aten::max_pool2d')\n"
            "def pool(base, x, *args):\n"
            "    return base(x.view(-1).view(x.shape), *args)"
        )
        close(tenant.call(program, x), program(x))


def test_so_does_an_override_that_is_reached_inside_a_composite(tmp_path):
    graph = Graph()
    y = graph.call("relu6", convolution(graph, graph.input("x", 2, 4, 6, 6)))
    program, x = graph.load(tmp_path, y), randn(2, 4, 6, 6)
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import pyinterp\n"
            "@pyinterp.override('aten::hardtanh')\n"
            "def clip(base, x, *args):\n"
            "    return base(x.view(-1), *args).view(x.shape)"
        )
        close(tenant.call(program, x), program(x))
        assert tenant.eval("pyinterp.registrations()[0].calls") == 1


def test_a_tensor_subclass_sees_every_node(tmp_path):
    seen = []

    class Watched(pyinterp.Tensor):
        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            seen.append(op.name())
            with pyinterp.exclude_keys("Python"):
                return op(*args, **(kwargs or {}))

    program, x = load(tmp_path, gpt2)
    close(program(pyinterp.from_dlpack(x).as_subclass(Watched)), program(x))
    assert seen == ["aten::addmm"]


def test_an_override_that_returns_another_dtype_is_not_read_as_float32(tmp_path):
    graph = Graph()
    y = linear(graph, graph.call("neg", graph.input("x", 3, 8)), 8, 8)
    program = graph.load(tmp_path, graph.call("relu", y))
    with pyinterp.Interpreter() as tenant:
        tenant.exec("import pyinterp; pyinterp.override('aten::neg')(lambda base, x: x.half())")
        with pytest.raises(RuntimeError, match="float16"):
            tenant.call(program, randn(3, 8))
