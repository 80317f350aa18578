"""Tools reach the template, and calls come back as deltas, whether forced or chosen."""

import json
import random

import jsonschema
import pytest

from pyinterp.text.errors import ArgumentError
from pyinterp.text.prompts import prompt_tokens
from pyinterp.text.tool_calls import TAGGED_JSON, CallFormat, CallReader
from pyinterp.text.tools import joined

from .folders import END, causal_folder


def tool(name, properties, **more):
    closed = {"required": [*properties], "additionalProperties": False}
    schema = {"type": "object", "properties": properties, **closed}
    return {"type": "function", "function": {"name": name, "parameters": schema, **more}}


TOOLS = [tool("add", {"n": {"enum": [1, 2]}}), tool("say", {"s": {"enum": ["x", "1"]}})]
CHAT = [{"role": "user", "content": "Hi"}]
# It renders to ">" alone for CHAT, so that a script can say what follows.
TEMPLATE = (
    "{{ '>' if tools else '=' }}{% for m in messages %}{% for call in m.tool_calls %}"
    "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{% endfor %}"
)
ADD = '<tool_call>\n{"name": "add", "arguments": {"n": 1}}\n</tool_call>'


@pytest.fixture
def saying(start, tmp_path):
    def saying(text, template=TEMPLATE, **config):
        folder = causal_folder(tmp_path / "model", script=b">" + text.encode())
        (folder / "chat_template.jinja").write_text(template)
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        return start(folder)

    return saying


def reply(tenant, tools=TOOLS, **options):
    generation = tenant.generate(CHAT, tools=tools, **options)
    pieces = list(generation)
    calls = generation.tool_calls
    assert len({call["id"] for call in calls}) == len(calls)
    functions = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]
    return "".join(piece.text for piece in pieces), functions, generation.finish_reason


def test_any_model_can_be_made_to_call(start, tmp_path):
    tenant, names = start(causal_folder(tmp_path, max_length=1024)), set()
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}
    for seed in range(8):
        options = {"temperature": 1e6, "seed": seed}
        text, [(name, arguments)], reason = reply(tenant, tool_choice="required", **options)
        jsonschema.validate(arguments, schemas[name])
        assert (text, reason) == ("", "tool_calls")
        names.add(name)
        named = {"type": "function", "function": {"name": "say"}}
        assert [name for name, _ in reply(tenant, tool_choice=named, **options)[1]] == ["say"]
    assert names == {"add", "say"}


def test_a_template_that_knows_no_tools_still_shows_them_and_their_calls(letters):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"n": 1}'}}
    chat = [*CHAT, {"role": "assistant", "content": None, "tool_calls": [call]}]
    tokens = prompt_tokens(letters._text, chat, tools=TOOLS)
    text = bytes(token for token in tokens if token != END).decode()
    assert json.dumps(TOOLS[1]["function"]) in text and f"assistant: {ADD}" in text


def test_a_template_gets_a_calls_arguments_as_an_object(saying):
    call = {"function": {"name": "add", "arguments": '{"n": "<end>"}'}}
    chat = [{"role": "assistant", "tool_calls": [call]}]
    text = bytes(prompt_tokens(saying("").model._text, chat))
    assert text == b'=<tool_call>{"name": "add", "arguments": {"n": "<end>"}}</tool_call>'


def test_chosen_calls_are_read_out_of_the_text(saying):
    tenant, add = saying(f"Sure.\n{ADD}\n{ADD}\n"), ("add", {"n": 1})
    assert reply(tenant) == ("Sure.", [add, add], "tool_calls")
    assert reply(tenant, parallel_tool_calls=False) == ("Sure.", [add], "tool_calls")
    assert reply(tenant, tool_choice="none") == (f"Sure.\n{ADD}\n{ADD}\n", [], "stop")
    streamed = [delta for piece in tenant.generate(CHAT, tools=TOOLS) for delta in piece.tool_calls]
    assert [delta.name for delta in streamed[:3]] == ["add", None, None]


def test_a_strict_tool_is_held_to_its_schema_once_chosen(saying):
    tenant = saying("So" + ADD.replace("1", "7"))
    assert reply(tenant)[1] == [("add", {"n": 7})]
    strict = [tool("add", {"n": {"const": 1}}, strict=True)]
    assert reply(tenant, strict) == ("So", [("add", {"n": 1})], "tool_calls")


def test_with_a_schema_too_the_model_calls_or_answers(saying):
    options = {"json_schema": {"type": "string"}}
    assert reply(saying(ADD), **options) == ("", [("add", {"n": 1})], "tool_calls")
    quoted = json.dumps("<tool_call> </tool_call>")
    assert reply(saying(quoted), **options) == (quoted, [], "stop")


def test_calls_are_read_by_the_tokenizers_response_template(saying):
    field = {
        "open_pattern": r"<function=(?P<name>\w+)>",
        "close": "</function>",
        "content": "xml-inline",
        "content_args": {"tag_pattern": r"<(?P<key>\w)>(?P<value>.*?)</\w>"},
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
    }
    said = "a <function=add><n>2</n></function><function=say><s>1</s></function>"
    tenant = saying(said, response_template={"fields": {"tool_calls": field}})
    tools = [tool("add", {"n": {"type": "integer"}}), tool("say", {"s": {"type": "string"}})]
    assert reply(tenant, tools) == ("a", [("add", {"n": 2}), ("say", {"s": "1"})], "tool_calls")


def test_auto_is_refused_where_calls_cannot_be_read(saying):
    other_markup = TEMPLATE.replace("call.function | tojson", "call.function.name")
    unknown = {"fields": {"tool_calls": {"open": "[", "content": "kv-lines"}}}
    for tenant in saying("", ">"), saying("", other_markup), saying("", response_template=unknown):
        with pytest.raises(ArgumentError, match='cannot be "auto"') as caught:
            tenant.generate(CHAT, tools=TOOLS)
        assert caught.value.parameter == "tool_choice"


@pytest.mark.parametrize(
    ("options", "parameter"),
    [
        ({"tools": TOOLS[0]}, "tools"),
        ({"tools": [TOOLS[0]] * 2}, "tools"),
        ({"tools": [tool('a"b', {})]}, "tools"),
        ({"tools": [tool("a", {"b": {"not": {}}})], "tool_choice": "required"}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {}}}, "tool_choice"),
    ],
)
def test_wrong_tools_are_named(saying, options, parameter):
    with pytest.raises(ArgumentError) as caught:
        saying("").generate(CHAT, **options)
    assert caught.value.parameter == parameter


def test_the_reader_gives_the_same_however_the_text_is_cut():
    tricky = {"s": '}</tool_call>"\\', "o": {"p": []}}
    parts = {
        "<tool": ("<tool", []),
        "a b": ("a b", []),
        "<tool_call>oops</tool_call>": ("<tool_call>oops</tool_call>", []),
        ADD: ("", [{"n": 1}]),
        f"<tool_call>{json.dumps({'name': 'f', 'arguments': tricky})}</tool_call>": ("", [tricky]),
        '\n<tool_call>{"arguments": {"z": 0}, "name": "f"}</tool_call>': ("", [{"z": 0}]),
    }
    chance, form = random.Random(0), CallFormat(TAGGED_JSON)
    for _ in range(200):
        picked = chance.choices([*parts], k=4)
        whole, reader, text, deltas = "".join(picked), CallReader(form, []), "", []
        while whole:
            size = chance.randint(1, 9)
            said, new = reader.add(whole[:size], is_last=size >= len(whole))
            whole, text, deltas = whole[size:], text + said, deltas + new
        assert text == "".join(parts[part][0] for part in picked)
        arguments = [json.loads(call["function"]["arguments"]) for call in joined(deltas)]
        assert arguments == [each for part in picked for each in parts[part][1]]
