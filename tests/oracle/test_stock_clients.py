"""Stock clients, unchanged, against a real server. `make test-torch` installs them."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from serve.server import serving
from serve.test_applications import calling_folder

from .folders import exported_folder
from .made import made_by

USE = Path(__file__).with_name("clients") / "use.py"
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


@pytest.fixture(scope="module")
def use(tmp_path_factory):
    python = os.environ.get("PYINTERP_CLIENTS_PYTHON")
    if not python:
        pytest.skip("PYINTERP_CLIENTS_PYTHON does not name a Python that has the clients")
    directory = tmp_path_factory.mktemp("clients")
    config = directory / "serve.toml"
    plain = (
        f"[tenants.plain]\nmodel = {json.dumps(str(exported_folder('smollm2')))}\ntimeout = 300\n"
    )
    config.write_text(plain + calling_folder(directory))
    with serving("--config", config, keys="for-all, for-plain plain") as server:
        # Nothing is inherited, so no proxy, key or tracing of the developer's applies.
        environment = QUIET | {"HOME": str(directory)}
        environment["OPENAI_BASE_URL"] = f"http://{server.address}/v1"

        def use(client, key="for-all"):
            command = [python, "-I", USE, client]
            result = subprocess.run(
                command,
                env=environment | {"OPENAI_API_KEY": key},
                capture_output=True,
                text=True,
                timeout=600,
            )
            assert result.returncode == 0, result.stderr
            return json.loads(result.stdout.splitlines()[-1])

        yield use


def is_place(value):
    return value.keys() == {"city", "country", "is_capital"} and value["city"] in ("Paris", "Oslo")


def test_openai_parses_calls_tools_and_streams(use):
    got = use("openai")
    assert is_place(got["parsed"]) and is_place(got["called"]) and got["streamed"] == got["called"]
    assert got["tokens_after_result"] > 0


def test_langchain_gets_structured_output_and_binds_tools(use):
    got = use("langchain")
    assert list(map(is_place, got["structured"])) == [True, True]
    assert got["calls"] == [["weather", {"city": "Paris"}]] * 2 and got["answer"] == "rain in Paris"


def test_pydantic_ai_gets_typed_output_and_runs_its_tools(use):
    got = use("pydantic_ai")
    assert (
        list(map(is_place, got["structured"])) == [True, True] and got["answer"] == "rain in Paris"
    )


def test_the_harness_log_likelihoods_match_transformers(use):
    expected = json.loads((made_by("answer_in_transformers.py") / "answers.json").read_text())
    # It names no model when it tokenises, so its key must reach only one tokenizer.
    got = use("lm_eval", key="for-plain")
    np.testing.assert_allclose(got, expected["log_likelihoods"], rtol=0, atol=1e-3)
