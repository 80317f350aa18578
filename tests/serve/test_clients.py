"""Real clients against a real server: Triton's Python client, and the manual's curl command."""

import json
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from programs.archives import mlp

from pyinterp.cli import main

from .server import ADMIN, serving

if sys.version_info >= (3, 15) or sysconfig.get_config_var("Py_GIL_DISABLED"):
    pytest.skip("tritonclient's dependencies have no wheels here", allow_module_level=True)

import ml_dtypes
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ROOT = Path(__file__).parents[2]
MINILM = ROOT / "examples" / "minilm"
UNDECLARED = """
load = dict
def forward(weights, a, b=None):
    return {"same": a, "transposed": a.t()} if b is None else a @ b
"""


def infer(client, tenant, arrays, outputs, binary, **options):
    inputs = []
    for name, array in arrays.items():
        inputs.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, binary_data=binary)
    wanted = [triton.InferRequestedOutput(name, binary_data=binary) for name in outputs]
    result = client.infer(tenant, inputs, outputs=wanted, **options)
    return [result.as_numpy(name) for name in outputs]


def test_tritonclient_gets_each_tenants_own_minilm_result(tmp_path, monkeypatch):
    monkeypatch.chdir(MINILM)
    tenants = ["--tenant=plain", "--tenant=tanh=tanh_gelu.py", "--tenant=int8=int8_addmm.py"]
    assert main(["run", "model.py", *tenants, "--input=input.json", f"--output={tmp_path}"]) == 0
    expected = {path.stem: dict(np.load(path))["embeddings"] for path in tmp_path.iterdir()}
    assert len({array.tobytes() for array in expected.values()}) == 3
    arrays = {name: np.array(v) for name, v in json.loads(Path("input.json").read_text()).items()}

    with (
        serving("--config=serve.toml") as server,
        triton.InferenceServerClient(server.address) as c,
    ):
        assert c.is_server_live() and c.is_server_ready() and c.is_model_ready("int8")
        assert c.get_model_metadata("tanh")["outputs"][0]["shape"] == [-1, 384]
        c.load_model("tanh", headers=ADMIN)
        for tenant, embeddings in expected.items():
            for binary in (False, True):
                (got,) = infer(c, tenant, arrays, ["embeddings"], binary)
                np.testing.assert_array_equal(got, embeddings, strict=True)

        for wrong, cause in [
            ({"input_ids": arrays["input_ids"] + 10**6}, "index 1000101 is out of bounds"),
            ({"attention_mask": np.ones((1, 3), np.int64)}, "tokens is 11"),
        ]:
            with pytest.raises(InferenceServerException, match=rf"\[400\].*{cause}"):
                infer(c, "int8", arrays | wrong, ["embeddings"], True)
        c.unload_model("int8", headers=ADMIN)
        index = {row["name"]: row["state"] for row in c.get_model_repository_index()}
        assert index == {"plain": "READY", "tanh": "READY", "int8": "UNAVAILABLE"}


def test_every_dtype_survives_a_model_that_declares_nothing(tmp_path):
    (tmp_path / "model.py").write_text(UNDECLARED)
    dtypes = "bool uint8 int8 int16 int32 int64 float16 float32 float64".split()
    cases = [(dtype, binary) for dtype in dtypes for binary in (False, True)]
    with (
        serving(tmp_path / "model.py", "--tenant=t") as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        for dtype, binary in [*cases, (ml_dtypes.bfloat16, True)]:
            array = np.arange(6).reshape(2, 3).astype(dtype)
            same, transposed = infer(client, "t", {"a": array}, ["same", "transposed"], binary)
            np.testing.assert_array_equal(same, array, strict=True)
            np.testing.assert_array_equal(transposed, array.T)
        wide = np.ones((2, 3), np.float32)
        with pytest.raises(InferenceServerException, match=r"\[400\].*\(2, 3\)"):
            infer(client, "t", {"a": wide, "b": wide}, ["output"], True)


def test_an_exported_model_describes_itself_and_is_served(tmp_path):
    graph, y, expected = mlp()
    x = np.ones((4, 3), np.float32)
    with (
        serving(graph.save(tmp_path, y), "--tenant=t") as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        metadata = client.get_model_metadata("t")
        assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
        config = client.get_model_config("t")
        assert config["max_batch_size"] == 0
        assert (config["input"][0]["data_type"], config["input"][0]["dims"]) == (
            "TYPE_FP32",
            [-1, 3],
        )
        names = [config["output"][0]["name"]]
        for algorithm in (None, "gzip", "deflate"):
            (got,) = infer(
                client, "t", {"x": x}, names, True, request_compression_algorithm=algorithm
            )
            np.testing.assert_allclose(got, expected(x), atol=1e-5)
        with pytest.raises(InferenceServerException, match=r"\[400\].*sequence_id"):
            infer(client, "t", {"x": x}, names, True, sequence_id=3)


def test_the_manuals_curl_command_works_on_the_demo():
    manual = (ROOT / "docs" / "guides" / "serving.md").read_text()
    command = re.search(r"```sh\n(curl .*?)```", manual, re.DOTALL)[1]
    with serving() as server:
        command = command.replace("127.0.0.1:8000", server.address)
        reply = json.loads(subprocess.check_output(command, shell=True))
    (logits,) = reply["outputs"]
    assert (reply["model_name"], logits["shape"], len(logits["data"])) == ("tanh", [1, 256], 256)
