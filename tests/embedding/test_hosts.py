"""Whole programs: the example host, the manual's, and a manager inside Python."""

import json
import re
import sys

import numpy as np
import pytest
from compatibility.format_1 import unpack
from programs.archives import mlp

from .built import BIN, ROOT, fresh_python, host, require_libpython, run


def rows(output):
    return {name: [*map(float, rest)] for name, *rest in map(str.split, output.splitlines()[1:])}


def test_example_serves_the_demo_to_tenants_that_differ(tmp_path):
    found = rows(host("pyinterp_host", cwd=tmp_path).stdout)
    assert list(found) == ["plain", "tanh_gelu", "bf16_addmm"]
    plain, tanh, bf16 = (difference for _, difference, _ in found.values())
    assert 0 == plain < tanh < bf16 < 0.1


def test_example_serves_an_exported_model(tmp_path):
    graph, output, reference = mlp()
    x = np.array([[1, -2, 3], [-1, 2, -3]], np.float32)
    (tmp_path / "x.json").write_text(json.dumps({"x": x.tolist()}))
    (tmp_path / "plus.py").write_text(
        "import pyinterp\npyinterp.override('aten::relu')(lambda base, x: base(x) + 5)"
    )
    done = host("pyinterp_host", graph.save(tmp_path, output), "x.json", "plus.py", cwd=tmp_path)
    first = reference(x)[0, 0]
    assert rows(done.stdout)["plain"][:2] == pytest.approx([first, 0], abs=1e-5)
    assert rows(done.stdout)["plus"][:2] == pytest.approx([first + 5, 5], abs=1e-5)


def test_example_generates_with_three_variants(tmp_path):
    sampler = ROOT / "examples/requests/top_n_sigma.py"
    lines = host("pyinterp_generate", unpack(tmp_path) / "llama", sampler).stdout.split("\n")
    assert {line.split()[0] for line in lines if line} == {"plain", "int8", "file"}


def test_example_reports_a_missing_file():
    assert "absent.json" in host("pyinterp_host", "model.py", "absent.json", code=1).stderr


def test_manuals_project_builds_with_the_cmake_config(tmp_path):
    require_libpython()
    page = (ROOT / "docs/guides/embedding.md").read_text()
    for text, name in re.findall(r"```\w+\n((?:#|//) (\w+\.(?:txt|cpp))\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    config = run(sys.executable, "-m", "pyinterp", "config", "--cmake-dir").stdout.strip()
    run("cmake", "-S", ".", "-B", "build", f"-Dpyinterp_DIR={config}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert f"```text\n{run(tmp_path / 'build/server', env={}).stdout}```" in page
    sampler = ROOT / "examples/requests/top_n_sigma.py"
    assert run(tmp_path / "build/chat", unpack(tmp_path) / "llama", sampler, env={}).stdout


def test_plugin_that_is_loaded_with_rtld_local_can_embed_python():
    assert host("plugin_loader", BIN / "plugin.so").stdout == "7\n"


def test_managers_work_inside_python_and_may_outlive_it():
    fresh_python("""
        import sys
        ops.load_library(f"{BIN}/guest.so")
        path, x = list(sys.path), pyinterp.ones(1)
        pyinterp.override("aten::neg")(lambda base, x: x * 9)
        for call in [ops.guest.in_new_manager] * 2 + [ops.guest.in_static_manager] * 2:
            assert call("lambda x: x.neg()", x).item() == -1
        assert x.neg().item() == 9 and sys.path == path
        with raises(RuntimeError, match="ZeroDivisionError"):
            ops.guest.in_new_manager("lambda x: 1 / 0", x)
        with pyinterp.Interpreter() as tenant:
            assert tenant.call(ops.guest.in_new_manager, "lambda x: x + 1", x).item() == 2
    """)
