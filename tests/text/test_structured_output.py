"""json_schema and regex hold for any model, here one that knows only random letters."""

import json
import random
import re
import threading
import time

import jsonschema
import pytest

from pyinterp._tenants.completion import TEXT_SECONDS
from pyinterp.text.errors import ArgumentError
from pyinterp.text.grammar import Grammar

from .folders import causal_folder

ANY_TOKEN = {"temperature": 1e6}
LEAVES = [
    {"type": "boolean"},
    {"type": "null"},
    {"type": "integer", "minimum": -40, "maximum": 977},
    {"type": "integer", "minimum": 0, "maximum": 99, "multipleOf": 7},
    {"type": "number", "minimum": 0, "exclusiveMaximum": 8},
    {"type": "string", "minLength": 1, "maxLength": 4},
    {"type": "string", "pattern": "^[a-f]{2}-[0-9]$"},
    {"type": "string", "format": "date"},
    {"enum": ["é", 'a "b"', 3, None, "<end>"]},
    {"$ref": "#/$defs/sign"},
]


def random_schema(chance, depth):
    def inner():
        return random_schema(chance, depth - 1)

    match chance.randrange(4) if depth else 0:
        case 0:
            return chance.choice(LEAVES)
        case 1:
            return {"type": "array", "items": inner(), "minItems": 1, "maxItems": 3}
        case 2:
            return {"anyOf": [inner(), inner()]}
    names = chance.sample(["a", "b c", "ü", '"', "\n"], 3)
    properties = {name: inner() for name in names}
    closed = {"required": names[:2], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def answer(tenant, prompt="a", **options):
    generation = tenant.generate(prompt, **options)
    return "".join(piece.text for piece in generation), generation.finish_reason


def test_every_answer_that_stops_fits_its_schema(plain):
    stopped = 0
    for seed in range(200):
        schema = random_schema(random.Random(seed), 2) | {"$defs": {"sign": {"enum": ["+", "-"]}}}
        text, reason = answer(plain, json_schema=schema, seed=seed, **ANY_TOKEN)
        if reason == "stop":
            jsonschema.validate(json.loads(text), schema)
            stopped += 1
    assert stopped > 150


@pytest.mark.parametrize(
    "pattern", ["[0-9]{3}/[x-z]", "(yes|nö)!?", r'"\\\/\.', "a\nb c", r"[/\]]{2}", ""]
)
def test_an_answer_matches_its_regex(plain, pattern):
    for seed in range(5):
        text, reason = answer(plain, regex=pattern, seed=seed, **ANY_TOKEN)
        assert re.fullmatch(pattern, text) and reason == "stop"


def test_a_model_that_fits_the_grammar_says_what_it_would_anyway(start, tmp_path):
    said = '{"any": [1, {"thing": "é"}]}'
    tenant = start(causal_folder(tmp_path, script=b">" + said.encode() + b" and more"))
    assert answer(tenant, ">", json_schema={"type": "object"}) == (said, "stop")
    assert answer(tenant, ">", json_schema={}, max_new_tokens=4) == (said[:4], "length")


def test_the_mask_applies_after_a_tenants_overrides(start, letters):
    source = "pyinterp.override('aten::linear')(lambda base, *a: -base(*a))"
    assert answer(start(letters, source), regex="[0-9]{4}")[0].isdigit()


def test_a_grammar_outranks_the_saved_settings(start, tmp_path):
    folder = causal_folder(tmp_path)
    saved = {"no_repeat_ngram_size": 1, "stop_strings": ["1"], "suppress_tokens": [ord("x")]}
    (folder / "generation_config.json").write_text(json.dumps(saved))
    assert answer(start(folder), regex="11[xy]") == ("11y", "stop")


def chain(length):
    links = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {"const": 1}}}


def test_the_longest_chain_of_references_that_is_allowed_compiles(plain):
    assert answer(plain, json_schema=chain(333)) == ("1", "stop")


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"json_schema": "{}"}, "a schema is a dict"),
        ({"json_schema": {"not": {}}}, 'Unimplemented keys: ["not"]'),
        ({"json_schema": {"not": {}, "x-guidance": {"lenient": True}}}, "Unimplemented"),
        ({"json_schema": {"$ref": "other.json"}}, "other.json"),
        ({"json_schema": {"type": "integer", "minimum": 2, "maximum": 1}}, "Unsatisfiable"),
        ({"json_schema": {"$ref": "#"}}, "no token can continue"),
        ({"json_schema": chain(900)}, "levels along its $refs"),
        ({"json_schema": {"properties": dict.fromkeys(range(5000), True)}}, "under properties"),
        ({"json_schema": {"allOf": [{"pattern": "a"}] * 200}}, "200 entries under allOf"),
        ({"json_schema": nested(200)}, "more than 64 levels"),
        ({"json_schema": {"enum": list(range(50_000))}}, "the limit is 100000"),
        ({"json_schema": {"const": float("nan")}}, "more than JSON can"),
        ({"regex": "(a"}, "unclosed group"),
        ({"regex": "(?=a)"}, "look-around"),
        ({"regex": "\ud800"}, "regex"),
        ({"regex": 1}, "must be text"),
        ({"regex": "a", "json_schema": {}}, "not both"),
    ],
)
def test_a_grammar_that_cannot_be_followed_is_refused_at_once(plain, options, message):
    with pytest.raises(ArgumentError, match=re.escape(message)) as caught:
        plain.generate("a", **options)
    assert caught.value.parameter == next(iter(options))


def test_a_slow_grammar_leaves_the_schedulers_thread(start, letters, plain, monkeypatch):
    calls, advance = [], Grammar.advance
    entered, released = threading.Event(), threading.Event()

    def slow(self, token):
        calls.append(token)
        if len(calls) == 2:
            entered.set()
            released.wait(30)
        end = time.thread_time() + 2 * TEXT_SECONDS
        while time.thread_time() < end:
            pass
        advance(self, token)

    monkeypatch.setattr(Grammar, "advance", slow)
    held = start(letters).generate("a", regex="[0-9]{3}")
    assert entered.wait(30)
    other = answer(plain, max_new_tokens=5)
    assert len(calls) == 2 and other[1] == "length"
    released.set()
    assert "".join(piece.text for piece in held).isdigit()
