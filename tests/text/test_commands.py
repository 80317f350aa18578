"""`pyinterp generate`, and what `pyinterp export` refuses before it needs PyTorch."""

import re
import sys

import pytest

from pyinterp.cli import main

from .folders import causal_folder, embedding_folder


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")


def test_a_schema_comes_from_a_file(tmp_path, capsys):
    (schema := tmp_path / "schema.json").write_text('{"const": [1, 2]}\r\n', encoding="utf-8-sig")
    command = ["generate", str(causal_folder(tmp_path / "model")), "--prompt", ">", "--json-schema"]
    assert main([*command, str(schema)]) == 0
    assert "[1, 2]" in capsys.readouterr().out
    schema.write_text("{")
    assert main([*command, str(schema)]) == 2
    assert "schema.json is not valid JSON" in capsys.readouterr().err


def test_texts_and_speeds_stand_side_by_side(tmp_path, capsys):
    reply = "one 日本 \x1b[2J\nand a line that is longer than its column"
    folder = causal_folder(tmp_path / "model", script=b">" + reply.encode())
    (tmp_path / "broken.py").write_text(
        "import pyinterp\npyinterp.override('aten::linear')(lambda *args: 1 / 0)"
    )
    tenants = ["--tenant", "a", "--tenant", "b", "--tenant", f"c={tmp_path}/broken.py"]
    assert main(["generate", str(folder), "--prompt", ">", *tenants]) == 1
    out, err = capsys.readouterr()
    lines = out.splitlines()
    assert lines[0].split() == ["a", "|", "b"]
    assert lines[2] == r"one 日本 \x1b[2J             | one 日本 \x1b[2J"
    assert lines[3].startswith("and a line that is longer    | and a line")
    assert re.search(r"then [\d.]+ tokens/s +\| then [\d.]+ tokens/s", out)
    assert "\nc\n" in out and "0 tokens (failed)" in out
    assert "c failed" in err and "ZeroDivisionError" in err


def test_an_override_that_never_fired_is_named(tmp_path, capsys):
    (tmp_path / "two.py").write_text(
        "import pyinterp\npyinterp.after('aten::linear', lambda *args: None)\n"
        "pyinterp.override('aten::bmm', lambda *args: 1 / 0)"
    )
    folder = str(causal_folder(tmp_path / "model"))
    assert main(["generate", folder, "--prompt", ">", "--tenant", f"a={tmp_path}/two.py"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(
        r"tenant a: .* aten::bmm at \S*two.py:3 never fired; .* run aten::linear", line
    )


def test_tenants_sample_with_one_seed(tmp_path, capsys):
    arguments = ["--prompt", "hi", "--chat", "--temperature", "5", "--max-new-tokens", "20"]
    folder = str(causal_folder(tmp_path))
    assert main(["generate", folder, *arguments, "--tenant", "a", "--tenant", "b"]) == 0
    assert re.search(r"\n([a-z]{20}) +\| \1\n", capsys.readouterr().out)


def test_mistakes_get_one_line(tmp_path, capsys, monkeypatch):
    causal, embedder = str(causal_folder(tmp_path / "a")), str(embedding_folder(tmp_path / "b"))
    new = str(tmp_path / "new")
    monkeypatch.setitem(sys.modules, "torch", None)
    for arguments, message in [
        (["generate", causal, "--prompt", "x" * 300], "context is 256 tokens"),
        (["generate", causal, "--prompt", "x", "--host-torch"], "--host-torch needs PyTorch"),
        (["generate", embedder, "--prompt", "x"], "cannot generate"),
        (["generate", str(tmp_path), "--prompt", "x"], "has no pyinterp.json"),
        (["export", "some/model", causal], "already exists"),
        (["export", "some/model", new, "--max-length", "0"], "must be from 16"),
        (["export", str(tmp_path), new], "config.json: No such file"),
        (["export", "some/model", new], "pip install 'pyinterp-dispatch[torch]'"),
    ]:
        assert main(arguments) == 2
        assert message in capsys.readouterr().err.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
