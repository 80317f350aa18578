"""The loader keeps an exported graph's conditions, modules, writes and names.

tests/oracle/test_programs.py checks the same against files that PyTorch wrote.
"""

import json

import numpy as np
import pytest

import pyinterp

from .archives import LEAF, MODEL, Graph, Size, close, encode, randn, size, tree, write


@pytest.fixture
def load(tmp_path):
    return lambda entries: pyinterp.load_program(write(tmp_path / "model.pt2", entries))


def call_signature(entries):
    return entries[MODEL]["graph_module"]["module_call_graph"][0]["signature"]


def taking(entries, names, positional, named=None):
    named = named or {}
    arguments = [tree("tuple", positional), tree("dict", list(named.values()), list(named))]
    spec = json.dumps([1, tree("tuple", arguments)])
    call_signature(entries).update(in_spec=spec, forward_arg_names=names)


def custom(kind, context):
    return {"type": kind, "context": context, "children_spec": [LEAF, LEAF]}


def two_inputs(*guards):
    graph = Graph()
    graph.input("d_a", 1)
    graph.guards += guards
    return graph.entries(graph.call("neg", graph.input("d_b", "n")))


@pytest.mark.parametrize(
    ("source", "container", "pack"),
    [
        ("L['d'].b", custom("Data", '[["a", "b"], []]'), lambda a, b: {"a": a, "b": b}),
        ("L['d'].b", custom("collections.namedtuple", "Pair"), lambda a, b: (a, b)),
        ("L['d'][1]", custom("collections.namedtuple", "Pair"), lambda a, b: (a, b)),
        ("L['d'].b", custom("Opaque", "null"), lambda a, b: (a, b)),
        ("L['flat_args'][1]", custom("Opaque", "null"), lambda a, b: (a, b)),
    ],
)
def test_a_guard_on_a_field_is_checked(load, source, container, pack):
    entries = two_inputs(f"({source}.size()[0] % 2) == 0")
    taking(entries, ["d"], [container])
    fields = {"Pair": {"field_names": ["a", "b"]}}
    entries[MODEL]["graph_module"]["treespec_namedtuple_fields"] = fields
    program = load(entries)
    close(program(pack(randn(1), randn(4))), -randn(4))
    with pytest.raises(ValueError, match="the program needs"):
        program(pack(randn(1), randn(5)))


def test_a_guard_on_a_keyword_of_any_name_is_checked(load):
    entries = two_inputs("L['options']['b'].size()[0] != 5")
    taking(entries, ["a", "b"], [LEAF], {"b": LEAF})
    with pytest.raises(ValueError, match="the program needs"):
        load(entries)(randn(1), b=randn(5))


def test_a_guard_that_cannot_be_checked_fails_the_load(load):
    with pytest.raises(NotImplementedError, match=r"L\['z'\], which is not one of the inputs"):
        load(two_inputs("L['z'].size()[0] == 2"))


def test_a_guard_on_a_stride_still_binds_the_sizes(load):
    program = load(two_inputs("L['d_b'].stride()[0] * L['d_b'].size()[0] < 6"))
    close(program(randn(1), pyinterp.from_dlpack(randn(10))[::2]), -randn(10)[::2])
    with pytest.raises(ValueError, match="the program needs"):
        program(randn(1), randn(6))


def test_a_size_that_is_a_formula_of_others_is_checked(load):
    graph = Graph()
    graph.input("x", "a", "b")
    y = graph.input("y", "Mul(Symbol('a'), FloorDiv(Symbol('b'), Integer(2)))")
    program = load(graph.entries(graph.call("neg", y)))
    close(program(randn(3, 5), randn(6)), -randn(6))
    with pytest.raises(ValueError, match=r"input 'y' must be a\*FloorDiv\(b, 2\)"):
        program(randn(3, 5), randn(7))


def test_a_dynamic_integer_keeps_its_range(load):
    graph = Graph()
    x = graph.input("x", 2)
    graph.inputs.append(encode(Size("k")))
    graph.specs.append({"user_input": {"arg": encode(Size("k"))}})
    graph.names.append("k")
    graph.ranges["s0"] = {"min_val": 2, "max_val": 9}
    entries = graph.entries(graph.call("mul.Tensor", x, Size("k")))
    entries[MODEL]["graph_module"]["graph"]["sym_int_values"]["k"] = size("s0")
    program = load(entries)
    close(program(randn(2), 9), randn(2) * 9)
    for k, message in [(30, "at most 9"), (1, "at least 2")]:
        with pytest.raises(ValueError, match=f"input 'k' must be {message}"):
            program(randn(2), k)


def test_a_namedtuple_names_its_ports(load):
    graph = Graph()
    entries = graph.entries(graph.call("neg", graph.input("a", 1)), graph.input("b", 1))
    pair = custom("collections.namedtuple", "Pair")
    taking(entries, ["state"], [pair])
    call_signature(entries)["out_spec"] = json.dumps([1, pair])
    fields = {"Pair": {"field_names": ["h", "c"]}}
    entries[MODEL]["graph_module"]["treespec_namedtuple_fields"] = fields
    program = load(entries)
    assert [port.name for port in program.inputs] == ["state['h']", "state['c']"]
    assert [port.name for port in program.outputs] == ["h", "c"]
    close(program((randn(1), randn(1)))[0], -randn(1))


def test_decomposed_buffers_that_swap(load):
    graph = Graph()
    a, b = graph.buffer("a", randn(2)), graph.buffer("b", randn(2, seed=1))
    entries = graph.entries(graph.call("neg", a))
    module = entries[MODEL]["graph_module"]
    module["graph"]["outputs"][:0] = [encode(b), encode(a)]
    module["signature"]["output_specs"][:0] = [
        {"buffer_mutation": {"buffer_name": name}} for name in "ab"
    ]
    instance = load(entries).instantiate()
    for seed in (0, 1, 0):
        close(instance(), -randn(2, seed=seed))


def test_a_cast_that_does_nothing_gives_a_module_no_second_output(load):
    graph = Graph()
    x = graph.call("neg", graph.input("x", 3))
    with graph.module("norm", "Norm"):
        same = graph.call("to.dtype", x, {"as_scalar_type": 7})
        y = graph.call("tanh", same)
    program = load(graph.entries(graph.call("add.Tensor", same, y)))
    with pyinterp.Interpreter() as tenant:
        tenant.exec("import pyinterp; pyinterp.override_module('norm')(lambda base, x: x * 2)")
        close(tenant.call(program, randn(3)), -3 * randn(3))


IDLE = {
    "dropout": [0.5, False],
    "dropout_": [0.0, True],
    "feature_dropout": [0.5, False],
    "flatten.using_ints": [],
    "to.dtype": [{"as_scalar_type": 7}],
}


def exported_by(version, entries):
    entries[MODEL]["torch_version"] = version
    return entries


def obstructed(program):
    return [module.path for module in program.modules if module.obstacle]


@pytest.mark.parametrize("target", IDLE)
@pytest.mark.parametrize("readers", [1, 2])
def test_a_module_that_returns_its_input_is_replaced_only_for_one_reader(load, target, readers):
    graph = Graph()
    x = graph.call("neg", graph.input("x", 3))
    with graph.module("outer"), graph.module("outer.idle"):
        same = graph.call(target, x, *IDLE[target])
    graph.call("sym_size.int", same, 0, returns=Size)
    y = graph.call("add.Tensor", same, same if readers == 2 else 1)
    program = load(exported_by("2.14.0", graph.entries(y)))
    assert obstructed(program) == (["outer", "outer.idle"] if readers == 2 else [])
    with pyinterp.Interpreter() as tenant:
        tenant.exec("import pyinterp; pyinterp.override_module('*.idle', lambda base, x: x * 0)")
        if readers == 1:
            assert tenant.call(program, randn(3)).tolist() == [1, 1, 1]
        else:
            with pytest.raises(RuntimeError, match="returns its input unchanged"):
                tenant.call(program, randn(3))


@pytest.mark.parametrize("target", ["dropout", "feature_dropout", "flatten.using_ints"])
@pytest.mark.parametrize("readers", [1, 2])
def test_a_hook_changes_an_idle_node_only_for_one_reader(load, target, readers):
    graph = Graph()
    x = graph.call("neg", graph.input("x", 3))
    with graph.module("idle"):
        same = graph.call(target, x, *IDLE[target])
    y = graph.call("add.Tensor", same, same if readers == 2 else 1)
    program, x = load(exported_by("2.14.0", graph.entries(y))), pyinterp.ones(3)
    expected = program(x)
    with pyinterp.after(f"aten::{target}", lambda y, *_: y.clone(), where="idle"):
        assert program(x).equal(expected)
    with pyinterp.after(f"aten::{target}", lambda y, *_: y * 0, where="idle"):
        if readers == 1:
            assert program(x).tolist() == [1, 1, 1]
        else:
            with pytest.raises(RuntimeError, match="changed its result in 'idle'"):
                program(x)


@pytest.mark.parametrize(
    ("version", "training", "expected"),
    [("2.14.0", False, ["a", "b"]), ("2.14.0", True, []), ("2.13.0", False, [])],
)
def test_readers_count_through_every_dropout_that_export_takes_for_idle(
    load, version, training, expected
):
    graph = Graph()
    x = graph.call("neg", graph.input("x", 3))
    for path in "ab":
        with graph.module(path):
            x = graph.call("dropout", x, 0.5, training)
    entries = graph.entries(graph.call("add.Tensor", x, x))
    assert obstructed(load(exported_by(version, entries))) == expected


def test_a_residual_reads_the_input_of_a_block_that_begins_with_idle_nodes(load):
    graph = Graph()
    x = graph.call("neg", graph.input("x", 3))
    with graph.module("block"):
        with graph.module("block.drop"):
            same = graph.call("feature_dropout", x, 0.5, False)
        same = graph.call("flatten.using_ints", same)
        y = graph.call("tanh", same)
    program = load(graph.entries(graph.call("add.Tensor", same, y)))
    assert obstructed(program) == ["block.drop"]
    with pyinterp.Interpreter() as tenant:
        tenant.exec("import pyinterp; pyinterp.override_module('block', lambda base, x: x * 2)")
        close(tenant.call(program, randn(3)), -3 * randn(3))


def branching():
    """relu(x) or, if x sums to more than 0, the layer "proj"."""
    graph, branches = Graph(), []
    for name in ("linear", "relu"):
        body = Graph()
        x, w = body.input("x", 3), body.input("w", 3, 3)
        y = body.call("linear", x, w) if name == "linear" else body.call("relu", x)
        del body.nodes[0]["metadata"]
        branches.append({"as_graph": {"name": name, "graph": body.graph(y)}})
    x, w = graph.input("x", 3), graph.weight("proj.weight", randn(3, 3))
    positive = graph.call("gt.Scalar", graph.call("sum", x), 0)
    return graph.entries(graph.call("torch.ops.higher_order.cond", positive, *branches, [x, w]))


def test_a_layer_inside_control_flow_is_a_module(load):
    program, x = load(branching()), np.ones(3, np.float32)
    close(program(x), randn(3, 3) @ x)
    close(program(x * np.float32([1, -5, 1])), np.float32([1, 0, 1]))
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import pyinterp; pyinterp.after('aten::linear', where='proj')(lambda y, *_: -y)"
        )
        close(tenant.call(program, x), -randn(3, 3) @ x)


def functionalised():
    """demo::bump on all but the first element of a copy of x. It gives the copy, and x."""
    graph = Graph()
    x = graph.input("x", 3)
    _, written = graph.call(
        "torch.ops.higher_order.auto_functionalized_v2",
        {"as_operator": "torch.ops.demo.bump.default"},
        by=2.0,
        _x_base_index=0,
        _x_slice_dim=0,
        _x_slice_start=1,
        _x_slice_end=3,
        _all_bases=[x],
        count=2,
    )
    graph.nodes[-1]["outputs"][0] = encode(None)
    return graph.entries(written, x)


def test_a_functionalised_operator_writes_to_a_copy(load):
    program = load(functionalised())
    with pyinterp.library.Library("demo", "DEF") as library:
        library.define("bump(Tensor(a!) x, float by) -> ()")
        library.impl("bump", lambda x, by: (x.add_(by), None)[1], "CPU")
        written, original = program(pyinterp.zeros(3))
    assert (written.tolist(), original.tolist()) == ([0, 2, 2], [0, 0, 0])
