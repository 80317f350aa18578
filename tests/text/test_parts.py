"""Sampling, detokenising and chat templates, each alone."""

import json
import random
import subprocess
import sys

import pytest

from pyinterp.text import chat
from pyinterp.text.errors import ContextError
from pyinterp.text.files import File
from pyinterp.text.streaming import Detokenizer, StopStrings
from pyinterp.text.tokenizer import Tokenizer

from .folders import embedding_folder


def streamed(tokenizer, before, tokens):
    detokenizer = Detokenizer(tokenizer, before)
    return [*map(detokenizer.add, tokens), detokenizer.rest()]


def test_any_bytes_stream_to_the_text_that_they_decode_to(tmp_path):
    tokenizer = Tokenizer(File(embedding_folder(tmp_path) / "tokenizer.json"))
    chance = random.Random(0)
    for _ in range(300):
        tokens = chance.choices([*"a é€😀".encode(), 256], k=12)
        assert "".join(streamed(tokenizer, list(b"a"), tokens)) == tokenizer.decode(tokens)


def test_a_child_forked_during_a_long_text_can_tokenise_one(tmp_path):
    script = """if True:
        import os, pathlib, signal, sys
        from pyinterp.text import files, tokenizer
        ours = tokenizer.Tokenizer(files.File(pathlib.Path(sys.argv[1])))
        with tokenizer._long_texts:
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(not ours.encode("a " * tokenizer._LONG_TEXT, "prompt"))
        sys.exit(os.wait()[1] != 0)
    """
    path = embedding_folder(tmp_path) / "tokenizer.json"
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_a_completion_has_the_whole_character_that_its_prompt_ends_in(tmp_path):
    tokenizer, text = Tokenizer(File(embedding_folder(tmp_path) / "tokenizer.json")), "a é€€😀😀 b"
    tokens = list(text.encode())
    for cut in range(len(tokens)):
        whole = len(bytes(tokens[:cut]).decode(errors="ignore"))
        assert "".join(streamed(tokenizer, tokens[:cut], tokens[cut:])) == text[whole:]
    assert "".join(streamed(tokenizer, [0xC3] * 20, list(b"ab"))) == "ab"


def test_a_token_keeps_the_space_that_depends_on_the_one_before(tmp_path):
    vocabulary = {"▁a": 0, "▁b": 1, "<0xC3>": 2, "<0xA9>": 3, "<s>": 4}
    options = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    steps = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    content = {
        "version": "1.0",
        "added_tokens": [{"id": 4, "content": "<s>", "special": True, **options}],
        "decoder": {"type": "Sequence", "decoders": steps},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    tokenizer = Tokenizer(File(tmp_path / "tokenizer.json"))
    assert streamed(tokenizer, [0], [1, 2, 3, 2, 3, 0]) == [" b", "", "é", "", "é", " a", ""]
    assert streamed(tokenizer, [0, 2], [3, 2, 3, 1]) == ["é", "", "é", " b", ""]
    assert streamed(tokenizer, [], [1, 0]) == ["b", " a", ""]
    assert streamed(tokenizer, [0, 2, 3, 4, 4, 4], [1]) == [" b", ""]


def test_a_stop_string_is_found_however_the_text_is_cut():
    chance = random.Random(0)
    for _ in range(500):
        pieces = ["".join(chance.choices("ab", k=chance.randrange(4))) for _ in range(6)]
        stop = "".join(chance.choices("ab", k=4))
        stops = StopStrings(stop)
        passed = "".join(stops.add(piece) for piece in pieces if not stops.found)
        assert passed + stops.held == "".join(pieces).partition(stop)[0]


def render(source, content="é<b>"):
    template = chat.ChatTemplate(source, {"bos_token": "<s>"}, "the template")
    return template.render([{"role": "user", "content": content}] * 2, 1000)


def test_a_template_has_what_transformers_gives_it():
    source = (
        "{{ bos_token }}{% for m in messages %}\n  {% if loop.last %}{% break %}{% endif %}\n"
        "{% generation %}{{ m.content | tojson }}{% endgeneration %}{{ loop.length }}{% endfor %}"
        "{{ tools is none }}{{ strftime_now('%%') }}"
    )
    assert render(source) == '<s>"é<b>"2True%'
    scoped = "{% set x = 1 %}{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}"
    assert render(scoped) == "21"
    assert render("{{ messages[0].content }}", "{{ 1 + 1 }}") == "{{ 1 + 1 }}"


def test_a_template_is_kept_in_bounds(monkeypatch):
    with pytest.raises(RuntimeError, match="unsafe"):
        render("{{ messages.__class__.__mro__ }}")
    with pytest.raises(ValueError, match="the template, line 2"):
        render("\n{% if %}")
    with pytest.raises(ContextError, match="over 1000 characters"):
        render("{% for i in range(100000) %}x{% endfor %}")
    monkeypatch.setattr(chat, "MAX_SECONDS", 0.01)
    with pytest.raises(ValueError, match="ran for over"):
        render(
            "{% set r = range(100000) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}"
        )
