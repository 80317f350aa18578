"""A Tenant's set-up, inputs and outputs, counts and errors."""

import collections
import traceback

import numpy as np
import pytest
from programs.archives import MODEL, Graph, Size, write
from text.folders import causal_folder

import pyinterp
from pyinterp import tensor

X = tensor([1.0, 2.0])
SCALE = """
by = pyinterp.current_tenant().params["by"]
@pyinterp.override("aten::neg")
def neg(base, x): return base(x) * by
"""


def lists(outputs):
    return {name: value.tolist() for name, value in outputs.items()}


def test_tenants_of_one_model_each_have_their_own_params_and_counts(start):
    plain = start()
    two, three = (start(plain.model, SCALE, params={"by": by}, replicas=2) for by in (2, 3))
    futures = [tenant.submit(x=X) for tenant in (plain, two, three, three, three)]
    assert [future.result()["output"].tolist()[1] for future in futures] == [-2, -4, -6, -6, -6]
    counts = [[(r.op, r.calls) for r in tenant.registrations()] for tenant in (plain, two, three)]
    assert counts == [[], [("aten::neg", 1)], [("aten::neg", 3)]]


def test_a_tenants_file_reaches_the_shared_model(start):
    model = """
    import dataclasses, pyinterp
    INPUTS = {"x": (pyinterp.float32, ["n"])}
    @dataclasses.dataclass
    class Weights:
        w: object
    def load(): return Weights(pyinterp.ones(2))
    def forward(weights, x): return x * weights.w
    """
    file = """
    me = pyinterp.current_tenant()
    assert (me.name, me.model.program, me.model.inputs["x"].shape) == ("blue", None, ("n",))
    assert me.model.weights.w.data_ptr() == me.params["address"]
    """
    model = start(model).model
    tenant = start(model, file, name="blue", params={"address": model.weights.w.data_ptr()})
    assert lists(tenant.run(x=X)) == {"output": [1, 2]}


def test_current_tenant_outside_one_says_so():
    with pytest.raises(RuntimeError, match="inside a Tenant"):
        pyinterp.current_tenant()


def test_nested_inputs_may_be_given_whole_or_by_their_flat_names(start):
    tenant = start("load = dict\ndef forward(w, past, n): return past[0] * n + past[1]['k']")
    whole = tenant.run(past=[X, {"k": np.ones(2, np.float32)}], n=2)
    flat = tenant.run(**{"past[1]['k']": tensor(1.0), "past[0]": X}, n=2)
    assert lists(whole) == lists(flat) == {"output": [3, 5]}
    with pytest.raises(ValueError, match=r"'past\[0\]' is missing"):
        tenant.run(**{"past[1]": X}, n=2)
    with pytest.raises(ValueError, match="overlaps"):
        tenant.run(**{"past": [X], "past[0]": X}, n=2)


@pytest.mark.parametrize(
    ("returned", "names"),
    [
        ("x, (x, [x])", ["output_0", "output_1_0", "output_1_1_0"]),
        ("{'a': x, 'b': None, 'c': {'d': x}}", ["a", "c_d"]),
        ("namedtuple('Out', 'logits past')(x, (x, None, 3))", ["logits", "past_0", "past_2"]),
        ("make_dataclass('Out', ['y'])(x)", ["y"]),
        ("[x]", ["output"]),
    ],
)
def test_nested_outputs_get_flat_names(start, returned, names):
    imports = "from collections import namedtuple\nfrom dataclasses import make_dataclass\n"
    assert (
        list(start(f"{imports}load = dict\ndef forward(w, x): return {returned}").run(x=X)) == names
    )


def test_a_program_takes_its_nested_inputs_by_either_name(start):
    program = pyinterp.trace_program(lambda x, pair: (x + pair[0], [x * pair[1]]), X, [X, X])
    tenant = start(pyinterp.load_model(program))
    assert list(tenant.model.inputs) == ["x", "pair[0]", "pair[1]"]
    flat = tenant.run(**dict.fromkeys(tenant.model.inputs, X))
    assert list(flat) == list(tenant.model.outputs)
    pair = collections.namedtuple("Pair", "a b")(X, X)
    assert lists(flat) == lists(tenant.run(x=X, pair=pair))
    assert list(lists(flat).values()) == [[2, 4], [1, 4]]
    with pytest.raises(ValueError, match="'pair' must be a list or tuple of 2"):
        tenant.run(x=X, pair=[X])


def test_an_output_that_the_tenant_reuses_is_not_changed_by_the_next_request(start):
    model = (
        "import pyinterp\nout = pyinterp.empty(2)\nload = dict\nforward = lambda w, x: out.copy_(x)"
    )
    tenant = start(model)
    first = tenant.run(x=X)
    tenant.run(x=X * 5)
    assert lists(first) == {"output": [1, 2]}


INDEXING = """
import pyinterp
class Private(Exception):
    def __init__(self, a, b): super().__init__(a)
def load(): return pyinterp.ones(3, 2)
def forward(table, x):
    if x.numel() == 3: raise Private("of the model", 0)
    if x.numel() == 4: return table @ table
    return pyinterp.nn.functional.embedding(x, table).neg()
"""


@pytest.mark.parametrize(
    ("ids", "body", "kind", "origin"),
    [
        ([7], "return base(x)", IndexError, "request"),
        ([0] * 4, "return base(x)", RuntimeError, "request"),
        ([0] * 3, "return base(x)", Exception, "model"),
        ([0], "return x[99]", IndexError, "override"),
        ([0], "raise ValueError('aten::neg: looks like an operator')", ValueError, "override"),
    ],
)
def test_an_error_says_whose_fault_it_is(start, ids, body, kind, origin):
    tenant = start(INDEXING, f"@pyinterp.override('aten::neg')\ndef neg(base, x): {body}")
    with pytest.raises(kind) as raised:
        tenant.run(x=tensor(ids))
    assert raised.value.origin == origin


def test_a_failure_of_set_up_has_an_origin_too(start):
    with pytest.raises(KeyError) as raised:
        start(file=SCALE, replicas=2)
    assert raised.value.origin == "override"
    with pytest.raises(ZeroDivisionError) as raised:
        start("forward = print\ndef load(): 1 / 0")
    assert raised.value.origin == "model"


def test_a_tokenizer_returned_from_load_is_told_where_it_belongs(start):
    model = """
    def load():
        import tokenizers
        return tokenizers.Tokenizer(tokenizers.models.BPE())
    def forward(weights, x): return x
    """
    with pytest.raises(TypeError, match=r"load\(\) returned .* tokenizer stays in the main"):
        start(model)


def test_a_mode_that_the_file_enters_holds_for_its_requests(start):
    file = """
    class Twice(pyinterp.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None): return op(*args) * 2
    Twice().__enter__()
    """
    assert lists(start(file=file).run(x=X)) == {"output": [-2, -4]}
    several = start(file=file, concurrency=4)
    futures = [several.submit(x=X) for _ in range(20)]
    assert [lists(future.result()) for future in futures] == [{"output": [-2, -4]}] * 20


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"replicas": 0}, "replicas must be an integer from 1"),
        ({"concurrency": True}, "concurrency must be an integer"),
        ({"timeout": -1}, "timeout must be a number of seconds"),
        ({"name": "a/../b"}, "not a valid tenant name"),
    ],
)
def test_a_bad_keyword_is_refused_by_name(start, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        start(**keywords)


def test_a_utf16_file_is_refused_by_name(start, tmp_path):
    (tmp_path / "wide.py").write_text("import pyinterp\n", "utf-16")
    with pytest.raises(ValueError, match=r"wide\.py.*UTF-8"):
        start(file=tmp_path / "wide.py")


def test_an_import_that_no_tenant_can_make_has_the_remedy_once(start):
    with pytest.raises(ImportError) as caught:
        start(file="import numpy")
    assert "".join(traceback.format_exception(caught.value)).count("the model's load()") == 1


def test_a_pattern_that_matches_no_module_warns_once_and_names_a_close_one(start, capfd, tmp_path):
    graph = Graph()
    with graph.module("mlp", "MLP"):
        y = graph.call("neg", graph.input("x", 2))
    in_python = (
        "import pyinterp\nload = dict\n@pyinterp.module_scope('mlp')\ndef forward(w, x): return x"
    )
    for model in (pyinterp.load_model(graph.save(tmp_path, y)), in_python):
        tenant = start(model, "pyinterp.after('aten::neg', print, where='mpl')")
        tenant.run(x=X), tenant.run(x=X)
        warned = capfd.readouterr().err
        assert warned.count("'mpl' matches no module") == 1 and "did you mean 'mlp'" in warned


def test_each_request_of_a_stateful_program_starts_afresh(start, tmp_path):
    model = pyinterp.load_model(causal_folder(tmp_path / "model"))
    assert model.program.state_names and model.folder == str(tmp_path / "model")
    ids, results = tensor([[5, 6]]), []
    for tenant in (start(model), start(model, share=False)):
        for first in (2, 0, 2):
            outputs = tenant.run(input_ids=ids, cache_position=tensor([first, first + 1]))
            results.append(lists(outputs))
    assert results[0] == results[2] == results[3] == results[5]


def test_an_override_that_only_passes_a_bad_request_on_is_not_blamed(start):
    tenant = start(
        INDEXING, "pyinterp.override('aten::embedding', lambda base, *a, **k: base(*a, **k))"
    )
    with pytest.raises(IndexError) as raised:
        tenant.run(x=tensor([7]))
    assert raised.value.origin == "request"


@pytest.mark.parametrize(
    "returned",
    [
        "1, 2",
        "1, None, 2",
        "namedtuple('Out', 'second first')(2, 1)",
        "namedtuple('Out', 'second other')(2, 1)",
        "make_dataclass('Out', ['second', 'cache', 'first'])(2, None, 1)",
    ],
)
def test_declared_outputs_name_values_in_order_and_never_swap_fields(start, returned):
    tenant = start(f"""
    from collections import namedtuple
    from dataclasses import make_dataclass
    import pyinterp
    OUTPUTS = dict.fromkeys(["first", "second"], (pyinterp.int64, []))
    load = dict
    def forward(weights): return {returned}
    """)
    assert {name: y.item() for name, y in tenant.run().items()} == {"first": 1, "second": 2}


def test_a_forward_that_returns_nothing_is_the_models_fault(start):
    with pytest.raises(TypeError, match="forward returned None") as caught:
        start("load = dict\ndef forward(weights): pass").run()
    assert caught.value.origin == "model"


def test_a_float_that_depends_on_data_is_declared_as_one(start, tmp_path):
    graph = Graph()
    total = graph.call("item", graph.call("sum", graph.input("x", 2)), returns=Size)
    entries = graph.entries(total)
    tables = entries[MODEL]["graph_module"]["graph"]
    unknown = {"as_expr": {"expr_str": "Symbol('zuf0', real=True)", "hint": None}}
    tables["sym_int_values"], tables["sym_float_values"] = {}, {total: unknown}
    model = pyinterp.load_model(write(tmp_path / "model.pt2", entries))
    [(name, value)] = start(model).run(x=tensor([1.5, 2.0])).items()
    assert (value.item(), value.dtype) == (3.5, pyinterp.float64)
    assert model.outputs[name].dtype == value.dtype
