"""A served model that needs an operator which only PyTorch has."""

import sys
from pathlib import Path

import pytest
from serve.server import serving

import pyinterp

from .made import torch_python

MODEL = """
import pyinterp
load = dict
def forward(weights, x):
    return pyinterp.ops.aten.special_bessel_j0(x)
"""


@pytest.mark.parametrize(("key", "flags"), [("host_torch = true", []), ("", ["--host-torch"])])
def test_pytorch_lends_the_server_its_operators(tmp_path, key, flags):
    assert not hasattr(pyinterp.ops.aten, "special_bessel_j0")
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "serve.toml").write_text(f'{key}\n[tenants.a]\nmodel = "model.py"\n')
    # PyTorch's environment takes pyinterp and the server's packages from this one.
    ours = [str(Path(each).parent) for each in pyinterp.__path__]
    packages = [entry for entry in sys.path if entry.endswith("site-packages")]
    code = (
        f"import sys; sys.path += {ours + packages}; import pyinterp.cli as c; sys.exit(c.main())"
    )
    program = [torch_python(), "-P", "-c", code]
    with serving("--config", tmp_path / "serve.toml", *flags, program=program) as server:
        assert server.result("a", 0, 1) == pytest.approx([1, 0.7651977])
