"""Follows docs/guides/tutorial.md: its files are saved, and its commands are run as written."""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from serve.server import serving

from .made import torch_python

PAGE = Path(__file__).parents[2] / "docs" / "guides" / "tutorial.md"


def without_times(text):
    return [line.split() for line in re.sub(r"[\d.]+ ms", "", text).splitlines()]


def test_every_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, server = [], None

    def shell(commands):
        python = torch_python() if "export.py" in commands else sys.executable
        prelude = (
            f'python() {{ {shlex.quote(python)} "$@"; }}\n'
            f'pyinterp() {{ {shlex.quote(sys.executable)} -m pyinterp "$@"; }}\n'
        )
        if server:
            commands = commands.replace("127.0.0.1:8000", server.address)
        done = subprocess.run(
            ["sh", "-ec", prelude + commands],
            capture_output=True,
            text=True,
            env=os.environ | {"no_proxy": "127.0.0.1"},
        )
        assert done.returncode == 0, done.stderr
        assert done.stderr == "" or python != sys.executable
        return done.stdout

    with ExitStack() as stack:
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.S | re.M):
            if language in ("python", "toml"):
                Path(block.split()[1]).write_text(block)
            elif language == "text":
                shown = without_times(block)
                assert without_times(printed[-1])[: len(shown)] == shown
            elif block.startswith("pyinterp serve"):
                server = stack.enter_context(serving(*block.split()[2:]))
            else:
                printed.append(shell(block))

    _, inspected, _, in_python, over_http = printed
    assert "aten::gelu" in inspected and "act" in inspected
    plain, leaky = (ast.literal_eval(line.partition(" ")[2])[0] for line in in_python.splitlines())
    served = [json.loads(line)["outputs"][0]["data"] for line in over_http.splitlines()]
    assert plain != leaky and served == [pytest.approx(plain), pytest.approx(leaky)]
