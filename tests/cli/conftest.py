import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from pyinterp.cli import main

FILES = {
    "model.py": """
def load():
    import numpy as np
    return {"w": np.array([1, 2], np.float32)}

def forward(weights, x):
    return {"y": x.neg().add_(weights["w"])}
""",
    "keep_sign.py": """
import pyinterp
@pyinterp.override("aten::neg")
def neg(base, x):
    return x.clone()
""",
    "x.json": '{"x": [1.0, 3.0]}',
}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a directory that holds FILES, and any Python files given by name."""
    directory = tmp_path / "a folder"
    directory.mkdir()
    monkeypatch.chdir(directory)
    for name, text in FILES.items():
        Path(name).write_text(text)

    def run(command, **modules):
        for name, text in modules.items():
            Path(f"{name}.py").write_text(text)
        code = main(shlex.split(command))
        out, err = capsys.readouterr()
        rows = {line.split()[0]: line.split()[1:] for line in out.splitlines() if line}
        return SimpleNamespace(code=code, out=out, err=err, rows=rows)

    return run
