"""Archives as users really have them load; broken ones get an error that names the cause."""

import copy
import io
import json
import pickle
import random
import zipfile

import numpy as np
import pytest

import pyinterp
from pyinterp._program import archive, scope

from .archives import MODEL, WEIGHTS, Graph, Ref, close, mlp, randn, write

X = randn(4, 3)


@pytest.fixture
def entries():
    graph, output, _ = mlp()
    return graph.entries(output)


@pytest.fixture
def refused(tmp_path):
    def check(entries, message, error=ValueError):
        path = tmp_path / "model.pt2"
        path.write_bytes(entries) if isinstance(entries, bytes) else write(path, entries)
        with pytest.raises(error, match=message) as caught:
            pyinterp.load_program(path)
        assert str(caught.value).startswith(str(path))

    return check


def graph_of(entries):
    return entries[MODEL]["graph_module"]["graph"]


@pytest.mark.parametrize("root", ["model/", "", "my models/é v2/"])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_rezipped_archive_gives_the_same_result(tmp_path, entries, root, compression):
    entries["__MACOSX/models/._model.json"] = b"junk"
    text = json.dumps(entries[MODEL], indent=1).replace("\n", "\r\n")
    entries[MODEL] = text.encode("utf-8-sig")
    path = write(tmp_path / "a b.pt2", dict(reversed(entries.items())), root, compression)
    close(pyinterp.load_program(str(path))(X), mlp()[2](X))


def test_weights_are_frozen_tied_and_independent_of_the_file(tmp_path):
    graph, w = Graph(), randn(3, 3)
    first, second = graph.weight("a", w), graph.weight("b", w, tied_to="a")
    path = graph.save(tmp_path, graph.call("mm", first, second))
    program = pyinterp.load_program(path)
    path.write_bytes(b"")
    assert program.weights["a"].data_ptr() == program.weights["b"].data_ptr()
    with pytest.raises(RuntimeError, match="frozen"):
        program.weights["a"].zero_()
    close(program(), w @ w)


def test_a_weight_may_be_a_strided_part_of_its_entry(tmp_path):
    graph, w = Graph(), randn(4, 6)
    entries = graph.entries(graph.call("neg", graph.weight("w", w)))
    entries[WEIGHTS]["config"]["w"]["tensor_meta"] |= {
        "sizes": [{"as_int": 3}, {"as_int": 2}],
        "strides": [{"as_int": 2}, {"as_int": 6}],
        "storage_offset": {"as_int": 13},
    }
    close(pyinterp.load_program(write(tmp_path / "m.pt2", entries))(), -w[2:, 1::2].T)


def test_a_tenant_can_load_a_program(tmp_path, entries):
    with pyinterp.Interpreter() as tenant:
        program = tenant.call("pyinterp:load_program", str(write(tmp_path / "m.pt2", entries)))
    close(program(X), mlp()[2](X))


def test_the_program_may_have_any_name(tmp_path, entries, refused):
    renamed = {name.replace("/model", "/encoder"): content for name, content in entries.items()}
    close(pyinterp.load_program(write(tmp_path / "m.pt2", renamed))(X), mlp()[2](X))
    refused(renamed | {"models/decoder.json": {}}, r"holds 2 programs \(encoder, decoder\)")


def test_a_file_object_loads_and_stays_open(tmp_path, entries):
    class Pipe:
        read = io.BytesIO(write(tmp_path / "m.pt2", entries).read_bytes()).read

    close(pyinterp.load_program(Pipe())(X), mlp()[2](X))
    with open(tmp_path / "m.pt2", "rb") as file:
        close(pyinterp.load_program(file)(X), mlp()[2](X))
        assert not file.closed
    with pytest.raises(ValueError, match="the file: this is not a ZIP file"):
        pyinterp.load_program(io.BytesIO(b"text"))
    with open(tmp_path / "m.pt2") as file, pytest.raises(TypeError, match="binary mode"):
        pyinterp.load_program(file)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere\.pt2"):
        pyinterp.load_program(tmp_path / "nowhere.pt2")


def test_every_truncation_is_refused(tmp_path, entries, refused):
    data = write(tmp_path / "whole.pt2", entries).read_bytes()
    for length in range(2, len(data), 97):
        refused(data[:length], "truncated or damaged")


@pytest.mark.parametrize("method", ["DEFLATED", "BZIP2", "LZMA", "ZSTANDARD"])
def test_damage_under_any_compression_is_refused(tmp_path, entries, refused, method):
    path = write(tmp_path / "whole.pt2", entries, compression=getattr(zipfile, f"ZIP_{method}"))
    data = bytearray(path.read_bytes())
    start = data.index(MODEL.encode()) + len(MODEL) + 12
    data[start : start + 20] = b"\xff" * 20
    refused(bytes(data), "truncated or damaged")


def test_a_changed_byte_in_a_weight_is_refused(tmp_path, entries, refused):
    data = bytearray(write(tmp_path / "whole.pt2", entries).read_bytes())
    data[data.index(entries["data/weights/weight_0"])] ^= 1
    refused(bytes(data), "damaged.*CRC")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a ZIP file"),
        (pickle.dumps({}), "a pickle"),
        ({"data.pkl": b"", "data/0": b""}, r"torch\.save"),
        ({"data.pkl": b"", "constants.pkl": b""}, "TorchScript"),
        ({"serialized_exported_program.json": b""}, "export it again"),
        ({"data/aotinductor/model/x.wrapper.so": b""}, "AOTInductor"),
        ({"readme.txt": b""}, r"has no models/model\.json"),
        ({MODEL: b"{}", f"other/{MODEL}": b"{}"}, "holds 2 programs"),
        ({MODEL: b"{"}, "not valid JSON"),
        ({MODEL: b"{}"}, "lacks 'schema_version'"),
        ({MODEL: b"[" * 1_000_000}, "nested too deeply"),
        ({MODEL: b"{}", "byteorder": b"big"}, "byte order"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(refused, content, message):
    refused(content, message)


def test_a_newer_major_schema_is_refused_and_a_newer_minor_one_loads(tmp_path, entries, refused):
    entries[MODEL]["schema_version"] = {"major": 8, "minor": 99}
    close(pyinterp.load_program(write(tmp_path / "m.pt2", entries))(X), mlp()[2](X))
    entries[MODEL]["schema_version"] = {"major": 9, "minor": 1}
    refused(entries, r"schema version is 9\.1 .* reads 8\.x", NotImplementedError)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"storage_offset": {"as_int": 1}}, "needs 64 bytes; its entry has 60"),
        ({"storage_offset": {"as_int": -1}}, "not a layout"),
        ({"strides": [{"as_int": 2**62}, {"as_int": 1}]}, "its entry has 60"),
        ({"strides": [{"as_int": -3}, {"as_int": 1}]}, "not a layout"),
        ({"strides": [{"as_int": 1}]}, "not a layout"),
        ({"sizes": [{"as_int": 6}, {"as_int": 3}]}, "its entry has 60"),
        ({"dtype": 8}, "needs 120 bytes"),
        ({"dtype": 12}, "neither 0 nor 1"),
    ],
)
def test_layouts_are_checked_against_the_file(entries, refused, change, message):
    entries[WEIGHTS]["config"]["w"]["tensor_meta"] |= change
    refused(entries, message)


def test_missing_weights_are_named(entries, refused):
    del entries["data/weights/weight_1"]
    refused(entries, "lacks data/weights/weight_1")
    del entries[WEIGHTS]["config"]["w"]
    refused(entries, "needs the weight 'w'")


def test_unsupported_weights_are_named(entries, refused):
    entries[WEIGHTS]["config"]["w"]["tensor_meta"]["dtype"] = 11
    refused(entries, "complex128", NotImplementedError)
    entries[WEIGHTS]["config"]["w"]["use_pickle"] = True
    refused(entries, "'w' is pickled.*unwrap_tensor_subclass", NotImplementedError)


def test_inconsistent_nodes_are_named(entries, refused):
    linear, relu = graph_of(entries)["nodes"]
    linear["inputs"].append({"name": "colour", "arg": {"as_int": 1}, "kind": 2})
    refused(entries, "unexpected argument 'colour' to aten::linear")
    linear["inputs"][1:] = [{"name": "weight", "arg": {"as_string": "w"}, "kind": 1}]
    refused(entries, "aten::linear: argument 'weight'")
    del linear["inputs"][1]
    refused(entries, "no argument 'weight'")
    graph_of(entries)["nodes"] = [relu, linear]
    refused(entries, "'v0_0' is used before it is defined")


def test_guards_and_sizes_are_never_run(tmp_path, entries, refused):
    marker = tmp_path / "marker"
    code = f"open({str(marker)!r}, 'w')"
    entries[MODEL]["guards_code"] = [code]
    refused(entries, "a guard holds .*open.* which is not arithmetic")
    graph_of(entries)["tensor_values"]["x"]["sizes"][0]["as_expr"]["expr_str"] = code
    refused(entries, "the size open.* cannot be checked", NotImplementedError)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("guard", "message"),
    [
        ("1 +", "cannot read the expression"),
        ("(" * 5000 + ")" * 5000, "cannot read the expression"),
        ("1" + " + 1" * 100, "nested more than 32 deep"),
        ("1" + " " * 20_000, "more than 20000 characters"),
    ],
    ids=["syntax", "parentheses", "depth", "length"],
)
def test_guards_past_a_limit(entries, refused, guard, message):
    entries[MODEL]["guards_code"] = [guard]
    refused(entries, message)


def test_graphs_past_a_limit(entries, refused, monkeypatch):
    monkeypatch.setattr(scope, "MAX_NODES", 1)
    refused(entries, "more than 1 nodes")
    monkeypatch.setattr(archive, "MAX_JSON_BYTES", 100)
    refused(entries, r"model\.json has \d+ bytes; the limit is 100")


def test_wrappers_past_the_nesting_limit(refused):
    inner = Graph().graph()
    for _ in range(40):
        graph = Graph()
        body = {"as_graph": {"name": "body", "graph": inner}}
        graph.call("torch.ops.higher_order.wrap_with_set_grad_enabled", False, body, count=0)
        inner = graph.graph()
    refused(graph.entries(), "nested more than 32 deep")


def test_another_higher_order_operator_is_refused_by_name(refused):
    graph = Graph()
    result = graph.call("torch.ops.higher_order.flex_attention", graph.input("x", 1))
    refused(graph.entries(result), "operator flex_attention", NotImplementedError)


def test_names_in_the_file_stay_text_in_the_code(tmp_path):
    graph = Graph()
    weight = graph.weight("w'] + exit() + ['\n", randn(2))
    graph.call("neg", weight)
    graph.nodes[0]["outputs"][0]["as_tensor"]["name"] = "exit()"
    graph.values["exit()"] = graph.values["v0_0"]
    program = graph.load(tmp_path, Ref("exit()"))
    names = {"ops": pyinterp.ops, "weights": program.weights}
    exec(program.code, names)
    close(names["forward"](), -randn(2))


def places(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_any_edit_of_the_json_works_or_raises_an_ordinary_error(tmp_path, entries):
    chance, failures = random.Random(0), 0
    junk = [None, -1, 2**70, 1.5, "", "x", "@w", [], [[1]], {}, {"as_int": 3}, True]
    for _ in range(600):
        edited = copy.deepcopy(entries)
        parent, key = chance.choice([*places(edited[MODEL]), *places(edited[WEIGHTS])])
        parent[key] = chance.choice(junk)
        if chance.random() < 0.2:
            del parent[key]
        try:
            program = pyinterp.load_program(write(tmp_path / "m.pt2", edited))
        except ValueError, NotImplementedError:
            failures += 1
            continue
        try:
            np.asarray(program(X))
        except ValueError, TypeError, RuntimeError, IndexError:
            failures += 1
    assert 0 < failures < 600
