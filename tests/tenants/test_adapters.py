"""Weights and adapters of a tenant's own. tests/oracle/test_adapters.py compares with PEFT."""

import json

import numpy as np
import pytest
from programs.archives import Graph
from safetensors.numpy import save_file

import pyinterp
from pyinterp._program.ties import replaced_weights
from pyinterp._tenants.renaming import model_names
from pyinterp.cli import main
from pyinterp.recipes._peft_config import Config

MODEL = """
import pyinterp
def load():
    first = pyinterp.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    head = pyinterp.ones(1, 3)
    return {"net.first.weight": first, "net.head.weight": head, "net.tied.weight": first}
def forward(weights, x):
    for name in ("net.first", "net.head"):
        with pyinterp.module_scope(name):
            x = pyinterp.nn.functional.linear(x, weights[f"{name}.weight"])
    return x
"""
X = pyinterp.tensor([[1.0, 1.0]])
PLAIN = 3 + 7 + 11
FACTORS = {"first.lora_A.weight": [[1, 2]], "first.lora_B.weight": [[1], [10], [100]]}
TOKEN = {"first.token_adapter.trainable_tokens_delta": [[1, 2]]}
ADAPTED = PLAIN + 2 * 3 * 111


def answer(tenant):
    return tenant.run(x=X)["output"].item()


@pytest.fixture
def adapter(tmp_path):
    def adapter(tensors=FACTORS, **options):
        folder = tmp_path / "my adapter"
        folder.mkdir(exist_ok=True)
        config = {"peft_type": "LORA", "r": 1, "lora_alpha": 2} | options
        (folder / "adapter_config.json").write_text(json.dumps(config), "utf-8-sig")
        arrays = {f"base_model.model.{k}": np.array(v, np.float16) for k, v in tensors.items()}
        save_file(arrays, folder / "adapter_model.safetensors")
        return folder

    return adapter


@pytest.fixture(params=["python", "exported"])
def model(request, write, tmp_path):
    model = pyinterp.load_model(write("model.py", MODEL))
    if request.param == "python":
        return model
    graph = Graph()
    x = graph.input("x", 1, 2)
    for path in ("net.first", "net.head"):
        weight = graph.weight(f"{path}.weight", np.array(model.weights[f"{path}.weight"]))
        with graph.module(path, "Linear"):
            x = graph.call("linear", x, weight)
    return pyinterp.load_model(graph.save(tmp_path, x))


def test_own_weights_change_one_tenant_and_the_rest_stay_shared(start, model, tmp_path):
    head = np.full((1, 3), 2, np.float64)
    save_file({"head.weight": head}, tmp_path / "head.safetensors")
    tenants = [
        start(model, weights=w) for w in (tmp_path / "head.safetensors", {"head.weight": head})
    ]
    head[:] = 0
    assert [answer(tenant) for tenant in (*tenants, start(model))] == [2 * PLAIN, 2 * PLAIN, PLAIN]
    first = "__import__('pyinterp').current_tenant().model.weights['net.first.weight'].data_ptr()"
    assert tenants[0].interpreter.eval(first) == model.weights["net.first.weight"].data_ptr()


def test_replacing_a_weight_replaces_those_tied_to_it(start):
    assert answer(start(MODEL, weights={"tied.weight": pyinterp.ones(3, 2)})) == 6


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ({"heads.weight": pyinterp.ones(1, 3)}, "'heads.weight' matches no .*'net.head.weight'"),
        ({"head.weight": pyinterp.ones(3)}, r"has shape \[3\]; the model's has \[1, 3\]"),
        ({"head.weight": np.ones((1, 3), np.int64)}, "has dtype pyinterp.int64"),
        ({"weight": pyinterp.ones(1, 3)}, "in several places"),
    ],
)
def test_weights_that_do_not_fit_are_refused(start, model, weights, cause):
    with pytest.raises(ValueError, match=cause):
        start(model, weights=weights)


def test_an_adapter_changes_one_tenant_and_is_listed(start, model, adapter):
    adapted, plain = start(model, adapter=adapter(), replicas=2), start(model)
    assert (answer(adapted), answer(plain)) == (ADAPTED, PLAIN)
    assert [(r.kind, r.where, r.calls) for r in adapted.registrations()] == [
        ("after", ("net.first",), 1)
    ]


def test_the_recipe_does_the_same_and_is_undone_whole(start, model, adapter):
    folder = adapter(FACTORS | {"head.weight": [[2, 2, 2]]})
    tenant = start(model, f"import sys\nsys.lora = pyinterp.recipes.lora({str(folder)!r})")
    assert answer(tenant) == 2 * ADAPTED
    tenant.interpreter.exec("import sys; sys.lora.remove()")
    assert answer(tenant) == PLAIN


@pytest.mark.parametrize("transpose", [["numpy_T"], ["mT"], ["transpose.int", 0, 1]])
def test_a_layer_that_multiplies_with_matmul_is_adapted(start, adapter, tmp_path, transpose):
    graph = Graph()
    x, weight = graph.input("x", 1, 2), graph.weight("first.weight", np.ones((3, 2), np.float32))
    with graph.module("first", "FalconLinear"):
        y = graph.call("matmul", x, graph.call(transpose[0], weight, *transpose[1:]))
        y = graph.call("add.Tensor", y, graph.weight("first.bias", np.ones(3, np.float32)))
    model = pyinterp.load_model(graph.save(tmp_path, graph.call("sum", y)))
    assert answer(start(model, adapter=adapter())) == 9 + ADAPTED - PLAIN


def test_dora_takes_its_norms_from_the_tenants_own_weights(start, model, adapter):
    factors = {"head.lora_A.weight": [[0, 0, 2]], "head.lora_B.weight": [[1]]}
    folder = adapter(factors | {"head.lora_magnitude_vector": [10]}, use_dora=True)
    own = {"head.weight": np.array([[3.0, 0, 0]])}  # With the update it is [3, 0, 4], of norm 5.
    assert answer(start(model, adapter=folder, weights=own)) == 2 * (3 * 3 + 4 * 11)


@pytest.mark.parametrize("model", ["exported"], indirect=True)
def test_a_model_keeps_no_weights_of_its_first_adapted_tenant(start, model, adapter):
    start(model, adapter=adapter(), weights={"head.weight": np.ones((1, 3))}).close()
    [layers] = model._adapter_cache.values()
    assert replaced_weights(layers._program) == {}


def test_a_module_override_gets_the_adapter_once(start, adapter, tmp_path):
    graph = Graph()
    x, weight = graph.input("x", 1, 2), graph.weight("first.weight", np.ones((3, 2), np.float32))
    with graph.module("first", "Linear"):
        y = graph.call("linear", x, weight)
    model = pyinterp.load_model(graph.save(tmp_path, graph.call("sum", y)))
    file = (
        "linear, same = pyinterp.nn.functional.linear, pyinterp.eye(2)\n"
        "pyinterp.override_module('first', lambda base, x: base(linear(x, same)))"
    )
    assert answer(start(model, file, adapter=adapter())) == 6 + ADAPTED - PLAIN


def test_only_the_recipes_registrations_are_marked_as_theirs(start, model, adapter):
    file = "pyinterp.after('aten::sum', print)"
    tenant = start(model, file, adapter=adapter(), precision="int8")
    others = "[r.op for r in __import__('pyinterp').registrations() if not r._is_recipe]"
    assert tenant.interpreter.eval(others) == ["aten::sum"]


def test_the_settings_of_a_converted_initialisation_are_accepted(start, adapter):
    folder = adapter(corda_config={"corda_method": "ipm"}, loftq_config={"loftq_bits": 4})
    assert answer(start(MODEL, adapter=folder)) == ADAPTED


@pytest.mark.parametrize(
    ("options", "left_out"),
    [
        ({"layers_to_transform": 1}, ["m.h.0.e.1.q", "m.q"]),
        ({"layers_to_transform": [0], "layers_pattern": "e"}, ["m.h.0.e.1.q", "m.q"]),
        ({"layers_to_transform": [1], "layers_pattern": ["x", "e"]}, ["m.h.1.e.0.q", "m.q"]),
        ({"layers_to_transform": []}, []),
    ],
)
def test_layers_are_numbered_as_peft_numbers_them(adapter, options, left_out):
    config = Config(adapter(target_modules=["q"], **options))
    layers = ["m.h.0.e.1.q", "m.h.1.e.0.q", "m.q"]
    assert [layer for layer in layers if config.option_that_leaves_out(layer)] == left_out


def test_the_name_of_an_initialisation_is_read_in_any_case(start, adapter):
    assert answer(start(MODEL, adapter=adapter(init_lora_weights="Gaussian"))) == ADAPTED
    with pytest.raises(ValueError, match="init_lora_weights='OLoRA' is not supported"):
        start(MODEL, adapter=adapter(init_lora_weights="OLoRA"))


EYE = np.eye(2, dtype=np.float32)
SAVED_HEAD = {"lm_head.weight": EYE * 10}


@pytest.fixture
def language_model(tmp_path):
    def language_model(tied=True, head_module="lm_head"):
        graph = Graph()
        ids = graph.input("ids", 1, dtype="int64")
        table = graph.weight("embed.weight", EYE)
        head = graph.weight("lm_head.weight", EYE, tied_to="embed.weight" if tied else None)
        with graph.module("embed", "Embedding"):
            # As in an export, both modules read a tied weight under one name.
            x = graph.call("embedding", head if tied else table, ids)
        with graph.module(head_module, "Linear"):
            x = graph.call("linear", x, head)
        return pyinterp.load_model(graph.save(tmp_path, x))

    return language_model


def logit(tenant):
    return tenant.run(ids=pyinterp.tensor([0]))["output"][0, 0].item()


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    "file",
    [
        "pyinterp.override('aten::linear', lambda base, x, w, b=None: base(x, w.half().float()))",
        "pyinterp.after('aten::linear', lambda y, x, w, b=None: x @ w.T)",
        "pyinterp.override_module('lm_head', "
        "lambda base, x: x @ pyinterp.current_module().weights['weight'].T)",
    ],
    ids=["override", "hook", "module"],
)
def test_every_kind_of_override_sees_a_saved_head(start, language_model, adapter, tied, file):
    assert logit(start(language_model(tied), file, adapter=adapter(SAVED_HEAD))) == 10


def test_a_saved_weight_goes_on_top_of_own_weights_and_leaves_its_tie(
    start, language_model, adapter
):
    model, folder, own = language_model(), adapter(SAVED_HEAD), {"embed.weight": EYE * 2}
    assert logit(start(model, adapter=folder, weights=own)) == 20
    assert logit(start(model, adapter=folder)) == 10
    file = f"import sys\nsys.lora = pyinterp.recipes.lora({str(folder)!r})"
    tenant = start(model, file, weights=own)
    assert logit(tenant) == 20
    tenant.interpreter.exec("import sys; sys.lora.remove()")
    assert logit(tenant) == 4
    assert logit(start(model, adapter=adapter({"embed.weight": EYE * 3}))) == 3


def test_the_saved_weight_of_an_adapted_layer_keeps_its_tie(start, language_model, adapter):
    factors = {"lm_head.lora_A.weight": EYE[:1] * 0, "lm_head.lora_B.weight": EYE[:, :1] * 0}
    folder = adapter(factors | {"lm_head.base_layer.weight": EYE * 10})
    assert logit(start(language_model(), adapter=folder)) == 100


def test_tenants_that_untie_the_same_weight_run_one_graph(start, language_model, adapter):
    model = language_model()
    tenants = [start(model, adapter=adapter({"lm_head.weight": EYE * k})) for k in (2, 3)]
    assert [logit(tenant) for tenant in tenants] == [2, 3]
    graphs = [each for each in model._adapter_cache.values() if type(each) is pyinterp.Program]
    assert len(graphs) == 1


def test_a_traced_program_unties_a_saved_weight_too(start, adapter):
    table = pyinterp.eye(2)

    def forward(ids):
        with pyinterp.module_scope("", weights={"embed.weight": table, "lm_head.weight": table}):
            x = pyinterp.module_scope("embed")(pyinterp.nn.functional.embedding)(ids, table)
            return pyinterp.module_scope("lm_head")(pyinterp.nn.functional.linear)(x, table)

    model = pyinterp.load_model(pyinterp.trace_program(forward, pyinterp.tensor([1])))
    assert logit(start(model, adapter=adapter({"embed.weight": EYE * 3}))) == 3
    assert logit(start(model, adapter=adapter(SAVED_HEAD))) == 10


def test_a_tie_that_the_graph_cannot_undo_is_refused(start, language_model, adapter):
    model = language_model(head_module="other")
    with pytest.raises(ValueError, match="which of them module 'other' reads"):
        start(model, adapter=adapter(SAVED_HEAD))
    assert logit(start(model, adapter=adapter(SAVED_HEAD | {"embed.weight": EYE * 10}))) == 100


def test_added_tokens_are_read_and_predicted_by_their_tenant_alone(start, language_model, adapter):
    model, table = language_model(), [*EYE, [2, 3]]
    tuned = start(model, adapter=adapter({"embed.weight": table, "lm_head.weight": table}))
    assert tuned.run(ids=pyinterp.tensor([2]))["output"].tolist() == [[2, 3, 13]]
    assert tuned.run(ids=pyinterp.tensor([1]))["output"].tolist() == [[0, 1, 3]]
    for tenant, token in ((tuned, 3), (tuned, -1), (start(model), 2)):
        with pytest.raises(IndexError):
            tenant.run(ids=pyinterp.tensor([token]))


def test_only_a_last_layer_can_have_its_own_number_of_outputs(start, model, adapter):
    tenant = start(model, adapter=adapter({"head.weight": [[1, 1, 1], [0, 0, 2]]}))
    assert tenant.run(x=X)["output"].tolist() == [[PLAIN, 22]]
    if model.program:
        with pytest.raises(ValueError, match="cannot have another number of outputs"):
            start(model, adapter=adapter({"first.weight": np.ones((4, 2))}))


def test_a_python_model_that_names_no_modules_cannot_ignore_an_adapter(start, adapter):
    tenant = start(MODEL.replace("module_scope(name)", "no_grad()"), adapter=adapter())
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"'net\.first' matches no layer.*module_scope"):
            answer(tenant)


@pytest.mark.parametrize(
    ("tensors", "options", "cause"),
    [
        (FACTORS, {"a_future_variant": {"k": 1}}, "a_future_variant is not supported"),
        (FACTORS, {"a_future_scale": 0}, "a_future_scale is not supported"),
        (FACTORS, {"target_modules": ["head"]}, "'first' has factors, but target_modules"),
        (FACTORS, {"target_modules": "irst"}, "'first' has factors, but target_modules"),
        (FACTORS, {"target_modules": [1]}, "target_modules takes one str or a list"),
        (FACTORS, {"exclude_modules": ["first"]}, "'first' has factors, but exclude_modules"),
        (FACTORS, {"use_dora": True}, "'first' has no lora_magnitude_vector"),
        (FACTORS | {"first.lora_B.bias": [1, 1, 1]}, {}, "but lora_bias is not set"),
        (FACTORS | {"first.lora_diag": [1]}, {}, "lora_diag is not supported"),
        (TOKEN, {}, "which trainable_token_indices does not list"),
        (TOKEN, {"trainable_token_indices": [0, 1]}, r"trainable_token_indices need \[2, 2\]"),
        (TOKEN, {"trainable_token_indices": [4]}, "save_embedding_layers=True"),
        (FACTORS, {"r": 2}, r"shapes \[\[1, 2\], \[3, 1\]\]; .* need \[\[2, 2\], \[3, 2\]\]"),
        (FACTORS, {"lora_alpha": "8"}, "lora_alpha and alpha_pattern take numbers"),
        (FACTORS, {"rank_pattern": {"(": 1}}, "rank_pattern has a bad pattern"),
        (FACTORS | {"last.lora_A.weight": [[1]]}, {}, "'last.weight' matches no weight"),
        ({"first.lora_A.weight": [[1, 2]]}, {}, "'first' has no lora_B.weight"),
        ({}, {}, "has no tensors"),
    ],
)
def test_a_bad_adapter_is_refused_with_its_cause(start, adapter, tensors, options, cause):
    with pytest.raises(ValueError, match=cause):
        start(MODEL, adapter=adapter(tensors, **options))


def test_an_adapters_folder_and_its_files_are_not_mistaken_for_each_other(start, adapter):
    with pytest.raises(ValueError, match="give the adapter's folder"):
        start(MODEL, adapter=adapter() / "adapter_model.safetensors")
    with pytest.raises(ValueError, match="give it as `adapter`"):
        start(MODEL, file=adapter())


def test_run_takes_a_folder_for_an_adapter(write, adapter, capsys):
    model, x = write("model.py", MODEL), write("x.json", '{"x": [[1.0, 1.0]]}')
    assert main(["run", str(model), f"--input={x}", f"--tenant=tuned={adapter()}"]) == 0
    row = capsys.readouterr().out.splitlines()[1].split()
    assert (row[:3], row[-1]) == (["tuned", "adapter", "(1)"], str(ADAPTED - PLAIN))


@pytest.mark.parametrize(
    ("given", "found"),
    [
        ("encoder.0.q.weight", "model.encoder.0.q.weight"),
        ("bert.encoder.0.q.weight", "model.encoder.0.q.weight"),
        ("model.decoder.0.q.weight", "model.decoder.0.q.weight"),
        ("encoder.7.q.weight", None),
        ("bert.pooler.weight", None),
    ],
)
def test_names_may_differ_by_a_prefix_but_never_by_a_layer(given, found):
    known = ["model.encoder.0.q.weight", "model.decoder.0.q.weight"]
    if found:
        assert model_names([given], known, "file") == {given: found}
    else:
        with pytest.raises(ValueError, match="matches no weight"):
            model_names([given], known, "file")


@pytest.mark.parametrize("ours", ["", "model.", "bert.", "0.auto_model.", "my_net.inner."])
@pytest.mark.parametrize("theirs", ["", "model.", "roberta.", "transformer.", "module.model."])
def test_a_whole_model_is_found_under_any_wrapper(theirs, ours):
    name = "layers.0.q.weight"
    known = [ours + name, "head.weight"]
    assert model_names([theirs + name], known, "file") == {theirs + name: ours + name}


@pytest.mark.parametrize(
    ("given", "known"),
    [
        ("model.decoder.layers.0.q.weight", "encoder.layers.0.q.weight"),
        ("model.decoder.layers.0.q.weight", "model.layers.0.q.weight"),
        ("vision_model.encoder.0.q.weight", "text_model.encoder.0.q.weight"),
        ("pooler.dense.weight", "body.dense.weight"),
        ("pooler.dense.weight", "dense.weight"),
    ],
)
def test_a_part_that_the_model_lacks_lands_on_no_other(given, known):
    with pytest.raises(ValueError, match="matches no weight"):
        model_names([given], [known], "file")


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [("BartEncoder", "model.encoder", "model.decoder"), ("GPTNeoXModel", "gpt_neox", "ne")],
)
def test_a_modules_class_shows_which_part_it_is(start, adapter, tmp_path, kind, right, wrong):
    graph = Graph()
    x, weight = graph.input("x", 1, 2), graph.weight("wrapped.q.weight", EYE[:1])
    with graph.module("wrapped", kind), graph.module("wrapped.q", "Linear"):
        x = graph.call("linear", x, weight)
    model = pyinterp.load_model(graph.save(tmp_path, x))
    row = np.array([[2.0, 3.0]])
    assert answer(start(model, weights={f"{right}.q.weight": row})) == 5
    assert answer(start(model, adapter=adapter({f"{right}.q.weight": row}))) == 5
    with pytest.raises(ValueError, match="matches no weight"):
        start(model, adapter=adapter({f"{wrong}.q.weight": row}))
