"""A name or a downloaded folder is exported once, into a cache. A script plays the exporter."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serve.server import serving

import pyinterp
from pyinterp._errors import UsageError
from pyinterp.cli import main

from .folders import causal_folder

NAME = "some-lab/tiny-1.5B"
EXPORTER = """#!/bin/sh
echo "$5" >> {root}/calls
echo "[   0 s] Loading $5" >&2
cp -r {root}/made "$6"
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Gives the sources that have been exported."""
    causal_folder(tmp_path / "made", script=b"..hello")
    exporter = tmp_path / "exporter"
    exporter.write_text(EXPORTER.format(root=tmp_path))
    exporter.chmod(0o755)
    (tmp_path / "calls").touch()
    monkeypatch.setattr(sys, "executable", str(exporter))
    monkeypatch.setenv("PYINTERP_MODELS_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    return lambda: (tmp_path / "calls").read_text().splitlines()


def said(model):
    with pyinterp.Tenant(pyinterp.load_model(model)) as tenant:
        return "".join(piece.text for piece in tenant.generate("..", temperature=0))


def test_first_uses_at_once_export_once_and_show_progress(calls, capsys):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(said, [NAME] * 4)) == ["hello"] * 4
    assert calls() == [NAME]
    output = capsys.readouterr()
    assert output.out == "" and f"Loading {NAME}" in output.err


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    os.utime(file, (0, 0))


@pytest.mark.parametrize("damage", [Path.unlink, flip_a_byte, lambda file: os.truncate(file, 9)])
@pytest.mark.parametrize("file", ["tiny-1.5B/model.pt2", "tiny-1.5B/tokenizer.json"])
def test_a_damaged_cache_is_rebuilt(calls, damage, file):
    pyinterp.load_model(NAME)
    damage(Path("cache/hub/some-lab", file))
    assert said(NAME) == "hello"
    assert calls() == [NAME] * 2


def test_a_copy_of_the_cache_is_as_good(calls, monkeypatch):
    pyinterp.load_model(NAME)
    shutil.copytree("cache", "copy", copy_function=shutil.copyfile)
    monkeypatch.setenv("PYINTERP_MODELS_DIR", "copy")
    assert Path(pyinterp.load_model(NAME).folder).is_relative_to(Path("copy").absolute())
    assert calls() == [NAME]


def test_a_downloaded_folder_is_exported_again_when_it_changes(calls):
    source = Path("downloaded").absolute()
    source.mkdir()
    (source / "config.json").write_text("{}")
    assert said("downloaded") == said(source) == "hello"
    assert calls() == [str(source)]
    (source / "model.safetensors").write_text("trained further")
    pyinterp.load_model(source)
    assert calls() == [str(source)] * 2


def test_a_local_path_wins_and_a_wrong_one_is_no_name(calls):
    causal_folder(Path(NAME), script=b"..local")
    assert said(NAME) == "local"
    for path in ["some-lab/typo", "./a/b", Path("a/b"), "a/b.pt2", "a/b.py", "a/b/c", "../b", "a"]:
        with pytest.raises(FileNotFoundError):
            pyinterp.load_model(path)
    assert calls() == []


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("kill -9 $$", "ended by signal 9"),
        ("printf '10%%\\rpyinterp export: error: no\\nway\\n' >&2; exit 2", "exported: no\nway$"),
    ],
)
def test_a_failure_gives_its_cause_and_is_not_remembered(calls, script, message):
    working = Path("exporter").read_text()
    Path("exporter").write_text(f"#!/bin/sh\n{script}\n")
    with pytest.raises(UsageError, match=message):
        pyinterp.load_model(NAME)
    Path("exporter").write_text(working)
    assert said(NAME) == "hello"


def test_without_pytorch_the_error_has_the_command(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYINTERP_MODELS_DIR", str(tmp_path / "cache"))
    with pytest.raises(UsageError, match=r"pip install 'pyinterp-dispatch\[torch\]'"):
        pyinterp.load_model(NAME)


def test_the_commands_take_a_name(calls, capsys):
    assert main(["generate", NAME, "--prompt", ".."]) == 0
    assert "hello" in capsys.readouterr().out
    Path("x.json").write_text(json.dumps({"input_ids": [[1]], "cache_position": [0]}))
    assert main(["run", NAME, "--tenant", "a", "--input", "x.json"]) == 0
    assert main(["inspect", NAME]) == 0

    Path("serve.toml").write_text(f'[tenants.a]\nmodel = "{NAME}"\n')
    for arguments in [(NAME, "--tenant", "a"), ("--config", "serve.toml")]:
        with serving(*arguments) as server:
            reply = server.post("/v1/completions", {"model": "a", "prompt": "..", "temperature": 0})
        assert "hello" in str(reply)
    assert calls() == [NAME]
