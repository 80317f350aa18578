"""A folder's weights are read when used, and held only in the formats that live tenants use."""

import contextlib
import os
import sysconfig

import numpy as np
import pytest
from kernels.test_packed_weights import SIDE, no_garbage, resident_weights  # noqa: F401
from safetensors.numpy import load_file, save_file

import pyinterp
import pyinterp.nn.functional as F
from pyinterp._program.quantising import quantise_folder
from pyinterp.recipes import precision

from .archives import Graph, randn, write

IDS = pyinterp.tensor([5, 0, 299, 17])


def write_folder(folder, stored, module_calls):
    """`module_calls(graph, weights)` gives the output. The graph's weights are all float32."""
    graph = Graph()
    weights = {
        name: graph.weight(name, np.empty(w.shape, np.float32)) for name, w in stored.items()
    }
    output = module_calls(graph, weights)
    outputs = output if isinstance(output, tuple) else [output]
    graph.data.clear()
    save_file(stored, folder / "model.safetensors")
    index = {"extra/pyinterp_weights.json": {name: name for name in stored}}
    return write(folder / "model.pt2", graph.entries(*outputs) | index)


def as_bfloat16(path):
    """NumPy has no such dtype. The bits of small float16 numbers are finite in it too."""
    file = path.with_suffix(".safetensors")
    file.write_bytes(file.read_bytes().replace(b'"dtype":"F16"', b'"dtype":"BF16"', 1))
    whole = file.read_bytes()
    file.write_bytes((int.from_bytes(whole[:8], "little") + 1).to_bytes(8, "little") + whole[8:])


def one_linear(folder, weight):
    def calls(graph, weights):
        with graph.module("layer"):
            return graph.call("linear", graph.input("x", "n", weight.shape[1]), weights["w"])

    return write_folder(folder, {"w": weight}, calls)


@pytest.fixture(scope="module")
def large_weight():
    return randn(SIDE, SIDE).astype(np.float16)


@pytest.fixture
def large(tmp_path, large_weight):
    return one_linear(tmp_path, large_weight)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(("k", "n"), [(256, 300), (833, 320), (1600, 301)])
def test_a_narrow_file_gives_the_bits_of_float32(tmp_path, dtype, k, n):
    values = (randn(n, k) / 100).astype(np.float32 if dtype == "float32" else np.float16)
    path = one_linear(tmp_path, values)
    if dtype == "bfloat16":
        as_bfloat16(path)
    wide = pyinterp.load_weights(path.with_suffix(".safetensors"))["w"].float().clone()
    program = pyinterp.load_program(path)
    weight = program.weights["w"]
    assert weight.dtype is pyinterp.float32
    for rows in (2, 3, 7, 13, 40):
        x = pyinterp.tensor(randn(rows, k))
        assert program(x).equal(F.linear(x, wide))
        assert F.linear(x[:1], weight).equal(F.linear(x[:1], wide))
        assert F.linear(x, weight[100:]).equal(F.linear(x, wide[100:]))
    assert F.embedding(IDS, weight).equal(wide[IDS])
    assert weight.equal(wide)


@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="free-threaded CPython keeps more of a closed interpreter than these weights take",
)
def test_each_format_is_held_while_a_tenant_uses_it(large):
    x = pyinterp.tensor(randn(2, SIDE))
    with pyinterp.Tenant(None) as first:  # What any tenant takes is not counted below.
        first.interpreter.eval("1")
    before = resident_weights()
    model = pyinterp.load_model(large)

    def start(name):
        tenant = pyinterp.Tenant(model, precision=name)
        tenant.run(x=x)
        return tenant

    assert resident_weights() - before < 0.12
    for _ in range(2):  # The second time, each is made again.
        before = resident_weights()
        with start("int8") as int8:
            expected = int8.run(x=x)
            with start(None):
                assert resident_weights() - before > 0.75
            assert resident_weights() - before < 0.5
            heir = start("int8")
        with heir:
            assert 0.25 < resident_weights() - before < 0.5
            assert all(heir.run(x=x)[name].equal(expected[name]) for name in expected)
        assert resident_weights() - before < 0.24


def overwrite(file):
    with file.open("r+b") as opened:
        opened.seek(-1024, os.SEEK_END)
        opened.write(bytes(1024))
    os.utime(file, ns=(0, 0))  # A write in the tick of the one before it would keep its time.


def replace(file):
    file.with_name("new").write_bytes(b"another model")
    file.with_name("new").replace(file)


@pytest.mark.parametrize("damage", [overwrite, lambda file: file.write_bytes(b""), replace])
def test_changing_the_file_changes_no_answer(tmp_path, damage):
    values, x = randn(300, 256).astype(np.float16), pyinterp.tensor(randn(2, 256))
    path, wide = one_linear(tmp_path, values), pyinterp.tensor(values).float().freeze()
    model = pyinterp.load_model(path)

    def is_right(tenant, name):
        with precision(name) if name else contextlib.nullcontext():
            return next(iter(tenant.run(x=x).values())).equal(F.linear(x, wide))

    with pyinterp.Tenant(model, precision="int8") as never_asked:
        damage(path.with_suffix(".safetensors"))
        assert is_right(never_asked, "int8")
    with pyinterp.Tenant(model, precision="int8") as restarted:
        assert is_right(restarted, "int8")
    if damage is replace:
        with pyinterp.Tenant(model) as tenant:
            assert is_right(tenant, None)
    else:
        with pytest.raises(Exception, match=r"model\.safetensors was overwritten"):
            pyinterp.Tenant(model)
        with pytest.raises(OSError, match="overwritten"):
            model.weights["w"].sum()


def test_a_change_that_keeps_the_files_time_is_found_too(tmp_path):
    path, x = one_linear(tmp_path, randn(300, 256)), pyinterp.tensor(randn(2, 256))
    program, file = pyinterp.load_program(path), path.with_suffix(".safetensors")
    program(x)
    modified = file.stat().st_mtime_ns
    overwrite(file)
    os.utime(file, ns=(modified, modified))
    with precision("int8"), pytest.raises(OSError, match="overwritten"):
        program(x)


@pytest.mark.parametrize("name", ["int8", "int4"])
def test_a_quantised_folder_gives_the_bits_of_that_precision(tmp_path, name):
    def calls(graph, weights):
        x = graph.call("embedding", weights["table"], graph.input("ids", "n", dtype="int64"))
        x = graph.call("linear", x, weights["up"], weights["bias"])
        x = graph.call("mm", x, weights["down"])
        return graph.call("linear", x, weights["table"])

    shapes = {"table": (30_000, 256), "up": (100, 256), "bias": (100,), "down": (100, 256)}
    stored = {key: randn(*shape).astype(np.float16) for key, shape in shapes.items()}
    path = write_folder(tmp_path, stored, calls)
    with precision(name):
        expected = pyinterp.load_program(path)(IDS)

    quantise_folder(tmp_path, name)
    file = path.with_suffix(".safetensors")
    assert set(load_file(file)) == {"table:int8", f"up:{name}", "bias", f"down:{name}:kn"}
    program = pyinterp.load_program(path)
    with pyinterp.Interpreter() as tenant:
        assert tenant.call(program, IDS).equal(expected)
    for key, limit in {"table": 0.01, "up": 0.08, "down": 0.08}.items():
        error = np.asarray(program.weights[key]) - stored[key]
        assert 0 < error.std() < limit
    with precision("bf16"):  # Neither reading the weights nor another precision changes it.
        assert program(IDS).equal(expected)

    save_file(load_file(file) | {f"up:{name}": np.zeros(64, np.uint8)}, file)
    with pytest.raises(ValueError, match=r"\(100, 256\) needs \d+ bytes in its format, and has 64"):
        pyinterp.load_program(path)


@pytest.mark.parametrize(("head", "format"), [("table", "int8"), ("head", "int4")])
def test_int4_covers_a_vocabulary_unless_the_output_layer_shares_it(tmp_path, head, format):
    def calls(graph, weights):
        rows = graph.call("embedding", weights["table"], graph.input("ids", "n", dtype="int64"))
        return rows, graph.call("linear", rows, weights[head])

    table = randn(30_000, 256).astype(np.float16)
    path = write_folder(tmp_path, dict.fromkeys(["table", head], table), calls)
    model, exact = pyinterp.load_model(path), table[IDS.numpy()].astype(np.float32)
    with pyinterp.Tenant(model, precision="int4") as small, pyinterp.Tenant(model) as plain:
        rows, logits = small.run(ids=IDS).values()
        assert (plain.run(ids=IDS)["output_0"].numpy() == exact).all()
    error = np.linalg.norm(rows.numpy() - exact) / np.linalg.norm(exact)
    assert 0.02 < error < 0.1 if format == "int4" else 0 < error < 0.01

    quantise_folder(tmp_path, "int4")
    assert load_file(tmp_path / "model.safetensors").keys() == {f"table:{format}", f"{head}:int8"}
    stored = pyinterp.load_program(path)(IDS)
    assert stored[0].equal(rows) and stored[1].equal(logits)
