"""`pyinterp compare`, against the same figures in NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from text.folders import causal_folder, embedding_folder, expected_embedding, expected_logits

TEXT = b"thequickbrownfoxjumpsoverthelazydog"
FILES = {
    "halve": "import pyinterp\n"
    'pyinterp.after("aten::linear", where="head")(lambda result, *_: result / 2)',
    "shift": 'import pyinterp\npyinterp.after("aten::linear")(lambda result, *_: result + 1)',
    "raises": 'import pyinterp\npyinterp.after("aten::linear")(lambda *_: 1 / 0)',
    "ban": 'import pyinterp\n@pyinterp.after("aten::linear", where="head")\n'
    "def ban(result, *_):\n    result[:, ord('e')] = -float('inf')",
    "idle": 'import pyinterp\npyinterp.override("aten::gelu", lambda base, x: x)',
}


@pytest.fixture
def compare(cli):
    causal_folder(Path("lm"))
    Path("text.txt").write_bytes(b"\xef\xbb\xbf" + TEXT)
    return lambda options: cli(f"compare --text text.txt {options}", **FILES)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def test_the_figures_of_a_language_model_over_windows(compare):
    result = compare("lm --tenant same --tenant half=halve.py --context 16 --json")
    assert (result.code, result.err) == (0, "")
    windows = [TEXT[begin : begin + 16] for begin in range(0, len(TEXT), 16)]
    pairs = [(window[:end], window[end]) for window in windows for end in range(1, len(window))]
    logits = np.array([expected_logits(before) for before, _ in pairs], np.float64)
    base, half = log_softmax(logits), log_softmax(logits / 2)
    following = np.arange(len(pairs)), [token for _, token in pairs]
    divergences = (np.exp(base) * (base - half)).sum(1)

    document = json.loads(result.out)
    same, got = document["tenants"].values()
    assert document["tokens"] == len(pairs)
    assert document["base"]["perplexity"] == pytest.approx(np.exp(-base[following].mean()), 1e-4)
    assert got["perplexity"] == pytest.approx(np.exp(-half[following].mean()), 1e-4)
    assert got["mean_kl"] == pytest.approx(divergences.mean(), 1e-4)
    assert got["max_kl"] == pytest.approx(divergences.max(), 1e-4)
    assert (same["max_kl"], same["top1_agreement"], got["top1_agreement"]) == (0, 1, 1)
    assert got["prefill_tokens_per_s"] > 0 and got["decode_tokens_per_s"] > 0


def test_a_tenant_that_fails_or_does_nothing_is_named_and_stops_no_other(compare):
    result = compare("lm --tenant a=raises.py --tenant b=shift.py --tenant c=idle.py")
    assert result.code == 1 and result.rows["a"][0] == "FAILED"
    assert 0 < float(result.rows["b"][3].rstrip("%")) < 100
    assert "ZeroDivisionError" in result.err and "idle.py:2 never fired" in result.err


def test_an_infinite_divergence_is_null_in_json_and_shows_in_the_plot(compare):
    pytest.importorskip("matplotlib")
    result = compare("lm --tenant a=ban.py --tenant b=halve.py --tenant c --json --plot kl.svg")
    assert json.loads(result.out)["tenants"]["a"]["mean_kl"] is None
    plot = Path("kl.svg").read_text()
    assert "a (not finite in places)" in plot and "c (same as the base)" in plot


def test_an_embedding_model_gets_cosines(compare):
    embedding_folder(Path("encoder"))
    Path("text.txt").write_bytes(b"One text \t\r\n\r\nAnother\r\n")
    Path("serve.toml").write_text('[tenants.a]\nmodel = "encoder"\nfile = "shift.py"')
    document = json.loads(compare("--config serve.toml --json").out)
    vectors = [expected_embedding(text) for text in (b"One text", b"Another")]
    cosines = [v @ (v + 1) / np.linalg.norm(v) / np.linalg.norm(v + 1) for v in vectors]
    got = document["tenants"]["a"]
    assert document["texts"] == 2
    assert [got["mean_cosine"], got["min_cosine"]] == pytest.approx(
        [np.mean(cosines), min(cosines)]
    )


def test_the_tenants_of_a_serve_tomls_folder_count_if_they_may_all_be_loaded(compare):
    for name in "a", "acme/b":
        Path("more", name).mkdir(parents=True)
        Path("more", name, "tenant.py").write_text(FILES["halve"])
    config = 'defaults.model = "lm"\n[tenants.a]\n[folder]\npath = "more"\nfile = "tenant.py"\n'
    Path("serve.toml").write_text(config)
    tenants = json.loads(compare("--config serve.toml --json").out)["tenants"]
    assert {name: got["max_kl"] > 0 for name, got in tenants.items()} == {
        "a": False,
        "acme/b": True,
    }
    Path("serve.toml").write_text(config + "max_loaded = 1")
    result = compare("--config serve.toml")
    assert result.code == 2 and "folder.max_loaded is 1" in result.err


@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        ("lm", TEXT, "at least one --tenant"),
        ("model.py --tenant a", TEXT, "`pyinterp run` compares"),
        ("lm --tenant a --context 1", TEXT, "--context must be 2 or more"),
        ("lm --tenant a", b"a", "two tokens or more"),
        ("lm --tenant a", b" \n", "it has no text"),
        ("lm --tenant a", "text".encode("utf-16"), "must be saved as UTF-8"),
    ],
)
def test_mistakes(compare, options, text, message):
    Path("text.txt").write_bytes(text)
    result = compare(options)
    assert result.code == 2 and message in result.err
