"""What was written for release 0.1.0, or by it, works unchanged."""

import pickle
import re
import shutil
import sys
from pathlib import Path

import pytest
from embedding.built import ROOT, fresh_python, require_libpython, run
from programs.archives import mlp
from serve.server import serving

import pyinterp

from .pickled import objects

RELEASE = Path(__file__).with_name("0.1.0")
PAGES = dict(
    re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", (RELEASE / "examples.md").read_text(), re.S | re.M)
)

# The C++ of the page on extending is fragments. This is what they leave to the reader.
AROUND_FRAGMENTS = """
#include <pyinterp/library.h>
#include <cstdlib>
#include <cstring>
using pyinterp::Device, pyinterp::Tensor;
void* allocate(size_t nbytes) { return std::malloc(nbytes); }
void release(void* data) { std::free(data); }
void copy(void* to, Device, const void* from, Device, size_t n) { std::memmove(to, from, n); }
Tensor residual(const Tensor& x);
Tensor squash_cpu(const Tensor& x, double) { return residual(x); }
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.S | re.M)


def save_files(page, language, folder):
    """Saves the blocks that start with a file's name, and gives the others."""
    others = []
    for block in blocks(page, language):
        if name := re.match(r"(?:#|//) (\w+\.(?:py|cpp|txt))\n", block):
            (folder / name[1]).write_text(block)
        else:
            others.append(block)
    return others


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") and p != "cli"])
def test_python_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(save_files(page, "python", tmp_path)))
    assert run(sys.executable, "page.py", cwd=tmp_path).stderr == ""


def test_model_and_tenant_files_run(tmp_path):
    save_files("cli", "python", tmp_path)
    (tmp_path / "x.json").write_text('{"x": [[1, 2, 3]]}')
    line = "run model.py --tenant plain --tenant tanh=tanh_gelu.py --input x.json --output out"
    done = run(sys.executable, "-m", "pyinterp", *line.split(), cwd=tmp_path)
    assert "aten::gelu (1)" in done.stdout and done.stderr == ""
    assert pyinterp.load_weights(tmp_path / "out/tanh.npz")["y"].shape == (1, 4)


def test_cpp_examples_build_and_run(tmp_path):
    require_libpython()
    save_files("embedding", "cpp", tmp_path)
    (tmp_path / "kernels.cpp").write_text(AROUND_FRAGMENTS + "".join(blocks("extending", "cpp")))
    (tmp_path / "CMakeLists.txt").write_text(
        blocks("embedding", "cmake")[0] + blocks("extending", "cmake")[0]
    )
    config = run(sys.executable, "-m", "pyinterp", "config", "--cmake-dir").stdout.strip()
    run("cmake", "-S", ".", "-B", "build", f"-Dpyinterp_DIR={config}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert run(tmp_path / "build/server", env={}).stdout == "0\n20\n"
    fresh_python(f"""
        ops.load_library({str(tmp_path / "build/libexample_kernels.so")!r})
        library = pyinterp.library.Library("tenant", "DEF")
        library.define("activation(Tensor x) -> Tensor")
        library.impl("activation", lambda x: x * 10, "CPU")
        assert ops.example.squash(pyinterp.ones(1)).item() == 11
        assert pyinterp.ones(2).to("toy").abs().device.type == "toy"
    """)


def comparable(value):
    if isinstance(value, pyinterp.Tensor):
        return value.dtype, value.shape, value.device, value.is_meta or value.tolist()
    if isinstance(value, tuple | list):
        return type(value), [comparable(item) for item in value]
    return value


@pytest.mark.parametrize("protocol", [2, 5])
def test_pickles_load(protocol):
    loaded = pickle.loads(pickle.loads((RELEASE / "objects.pickle").read_bytes())[protocol])
    cat, gelu = loaded.pop("functions")
    assert gelu(cat([pyinterp.zeros(1), pyinterp.full([1], 9.0)])).tolist() == [0, 9]
    expected = {name: value for name, value in objects().items() if name != "functions"}
    assert {k: comparable(v) for k, v in loaded.items()} == {
        k: comparable(v) for k, v in expected.items()
    }


def test_the_manuals_config_starts(tmp_path):
    graph, output, _ = mlp()
    graph.save(tmp_path, output).rename(tmp_path / "minilm.pt2")
    save_files("README", "python", tmp_path)
    (tmp_path / "serve.toml").write_text(blocks("serving", "toml")[0])
    assert_serves(tmp_path / "serve.toml", ["plain", "tanh"])


def test_the_examples_config_starts(tmp_path):
    save_files("cli", "python", tmp_path)
    shutil.copy(ROOT / "examples/minilm/int8_addmm.py", tmp_path)
    assert_serves(shutil.copy(RELEASE / "serve.toml", tmp_path), ["plain", "tanh", "int8"])


def assert_serves(config, tenants):
    query = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}]}
    with serving("--config", config) as server:
        assert [row["name"] for row in server.post("/v2/repository/index").json] == tenants
        for tenant in tenants:
            assert server.post(f"/v2/models/{tenant}/infer", query).status == 200
