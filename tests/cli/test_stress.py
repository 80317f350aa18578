"""`pyinterp stress` passes good tenants, and names what is wrong with bad ones."""

import re
import sysconfig
from pathlib import Path

import pytest
from compatibility.format_1 import unpack
from text.folders import causal_folder, embedding_folder

HEADER = "import pyinterp\ntenant = pyinterp.current_tenant()\n"
HOOK = '@pyinterp.after("aten::linear", where="layer.proj")\n'

GOOD = f"""{HEADER}
tenant.declare(pure=True, request_params={{"scale": 2.0, "layer": 0}})
{HOOK}def scale(result, *_):
    params = pyinterp.current_request().params
    return result * params["scale"] * [1][params["layer"]]
"""
COUNTING = f"""{HEADER}
{HOOK}def count(result, *_):
    request = pyinterp.current_request()
    request.state["steps"] = request.state.get("steps", 0) + 1
    request.emit("sum", result.sum())
    return result * request.state["steps"]
"""

# Each with what the report must say.
BAD = {
    "global": (
        f"last = 0\n{HOOK}def smooth(result, *_):\n"
        "    global last\n    mixed, last = result + last, result.mean()\n    return mixed",
        r"did not repeat .* to prompt 2.*\nThe first module that differs is layer\.proj, ",
    ),
    # It is right for as long as requests come one at a time.
    "impure": (
        f"tenant.declare(pure=True)\n{HOOK}def keep(result, *_):\n"
        "    global kept\n    kept = result.mean()\n"
        '@pyinterp.after("aten::linear", where="head")\n'
        "def use(result, *_):\n    return result * (1 + kept)",
        r"did not repeat .*\nThe first module that differs is head, ",
    ),
    "raises": (
        f"calls = 0\n{HOOK}def tire(*_):\n"
        "    global calls\n    calls += 1\n    assert calls < 20, 'tired'",
        r'raised in .*\n(.*\n)*.*bad.py", line 8, in tire\n(.*\n)*AssertionError: tired',
    ),
    "leaks": (
        f"seen = []\n{HOOK}def keep(result, *_):\n    seen.append(result.clone())",
        r"leaks: its objects grew by [\d,]+ bytes a request .* of type Tensor",
    ),
    "leaks natively": (
        f"import ctypes\nlibc = ctypes.CDLL(None)\n{HOOK}def spill(*_):\n"
        "    libc.strdup(b'x' * 10**6)",
        r"leaks outside Python's objects",
    ),
    "hangs": (
        f"calls = 0\n{HOOK}def spin(*_):\n"
        "    global calls\n    calls += 1\n    while calls > 20:\n        pass",
        r'hung in .*\n(.*\n)*.*bad.py", line \d+, in spin',
    ),
    "blocks": (
        f"import time\n{HOOK}def nap(*_):\n    time.sleep(3)",
        r'hung in .*\n(.*\n)*.*bad.py", line 6, in nap',
    ),
    "idle": (
        'pyinterp.override("aten::gelu", lambda base, x: x)',
        r"has a handler that never fired .* aten::gelu, at .*bad.py:3",
    ),
    "does not load": ("1 / 0", r"failed to load:\n(.*\n)*ZeroDivisionError"),
}


@pytest.fixture
def stress(cli):
    causal_folder(Path("lm"))
    Path("prompts.txt").write_bytes("\ufeffOne prompt\r\n\r\nAnother one\r\n".encode())
    return lambda options, **modules: cli(f"stress {options}", **modules)


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_file_fails_with_its_tenant_its_cause_and_a_seed(stress, fault):
    source, report = BAD[fault]
    if fault == "leaks natively" and sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("on free-threaded Python, only objects are counted")
    patience = "--patience 0.5" if fault in ("hangs", "blocks") else ""
    if patience and sysconfig.get_config_var("Py_GIL_DISABLED"):
        report = "hung in "  # Without a GIL, no other thread's stack can be read.
    result = stress(
        f"lm --tenant mine=bad.py --prompts prompts.txt {patience}", bad=HEADER + source
    )
    assert result.code == 1, result.out + result.err
    assert re.search(f"FAILED: tenant mine {report}", result.out), result.out + result.err
    assert re.search(r"Replay: pyinterp stress --seed=\d+ lm --tenant mine=bad.py", result.out)


def test_good_tenants_of_two_models_pass_from_a_serve_toml(stress):
    embedding_folder(Path("encoder"))
    Path("serve.toml").write_text("""
        [defaults]
        model = "lm"
        [tenants]
        pure = { file = "good.py", replicas = 2, queue_size = 0 }
        counting = { file = "counting.py", concurrency = 2 }
        encoder = { model = "encoder", precision = "int8" }
    """)
    result = stress(
        "--config serve.toml --prompts prompts.txt --duration 1 --seed 3",
        good=GOOD,
        counting=COUNTING,
    )
    assert (result.code, result.err) == (0, ""), result.out
    assert re.search(r"Passed, with seed 3: [1-9][\d,]+ answers .* [1-9]\d* reloads", result.out)


def test_a_handler_that_mixes_positions_fails_in_a_chats_next_turn(cli):
    source = """tenant.declare(pure=True)
@pyinterp.after("aten::linear", where="*.layers.0.mlp.down_proj")
def centre(result, *_):
    return result - result.mean(1)
"""
    unpack(Path.cwd())
    result = cli("stress llama --tenant mine=bad.py", bad=HEADER + source)
    assert re.search(r"continued, after it reused the KV cache of \d+ tokens", result.out)
    assert re.search(r"differs is \S*layers.1.self_attn, .* that it reused", result.out)


def test_memory_that_grows_only_under_load_fails(stress, monkeypatch):
    monkeypatch.setattr("pyinterp.cli.stress.GROWTH_MB", 16)
    at_each_load = "import ctypes\nctypes.CDLL(None).strdup(b'x' * 32 * 10**6)"
    result = stress("model.py --input x.json --tenant a=bad.py --duration 0.5", bad=at_each_load)
    assert result.code == 1
    assert re.search(r"FAILED: memory grew by \d+ MB while the tenants ran together", result.out)


def test_with_no_model_it_tests_the_demo(stress):
    result = stress("--duration 0.5")
    assert result.code == 0 and "answers of relu" in result.out, result.out + result.err


def test_a_handler_may_not_refuse_the_users_own_params(stress):
    result = stress("""lm --tenant a=good.py --params '{"layer": 1}'""", good=GOOD)
    assert result.code == 1 and "raised in prompt 1 with {'layer': 1}" in result.out


def test_a_crash_is_reported_with_its_stage(stress):
    result = stress("model.py --input x.json --tenant a=abort.py", abort="import os\nos.abort()")
    assert result.code == 1
    assert "ended with SIGABRT at this stage: Recording the answers of a" in result.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("model.py", "no input can be made up for the model"),
        ("model.py --prompts x.json", "--prompts needs a model that reads text"),
        ("lm --tenant a=missing.py", "missing.py: No such file"),
        ("lm --config serve.toml", "give no MODEL"),
    ],
)
def test_mistakes_in_the_arguments(stress, options, message):
    result = stress(options)
    assert result.code == 2 and message in result.err
