"""From a prompt to its tokens: users' text stays text, and saved files count."""

import json
import random

import pytest

import pyinterp
from pyinterp.text.control_tokens import MARK
from pyinterp.text.errors import ArgumentError, ContextError, SetupError
from pyinterp.text.prompts import prompt_tokens

from .folders import END, causal_folder

THINK = END + 1


@pytest.fixture
def folder(tmp_path):
    return causal_folder(tmp_path / "model")


def text_model(folder, template=None, **changes):
    """`changes` are fields for tokenizer.json."""
    if template:
        (folder / "chat_template.jinja").write_text(template)
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return pyinterp.load_model(folder)._text


def added(id, content, special):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id, "content": content, "special": special, **flags}


def user(content, **fields):
    return [{"role": "user", "content": content, **fields}]


def test_a_message_keeps_every_character_and_makes_no_special_token(letters):
    chance = random.Random(0)
    for _ in range(200):
        content = "".join(chance.choices(["<end>", "<", "end>", "<e", "é", " ", "\n"], k=6))
        expected = [*f"user: {content}".encode(), END, *b"assistant: "]
        assert prompt_tokens(letters._text, user(content)) == expected
    assert prompt_tokens(letters._text, "a<end>") == [*b"a", END]


@pytest.mark.parametrize("shown", ["x | tojson", "x | tojson(ensure_ascii=true)", "x | string"])
def test_nor_does_anything_else_that_a_template_shows(folder, shown):
    model = text_model(folder, "{% set x = [messages, tools, extra] %}{{ " + shown + " }}")
    spelled = {"<end>": "<end>"}
    tools = [{"type": "function", "function": {"name": "f", "parameters": spelled}}]
    options = {"tools": tools, "chat_template_kwargs": {"extra": spelled}}
    assert bytes(prompt_tokens(model, user("", name="<end>"), **options)).count(b"<end>") == 5


def test_nor_do_texts_that_a_template_joins(folder):
    model = text_model(folder, "{% for m in messages %}{{ m.content | trim }}{% endfor %}<end>")
    for parts in ["<", "end>"], ["a<e \n", "n", "d>"], ["<<en", "", "d><"], [f"<e{MARK}nd>"]:
        chat = [message for part in parts for message in user(part)]
        text = "".join(part.strip() for part in parts).replace(MARK, "")
        assert prompt_tokens(model, chat) == [*text.encode(), END]


def test_nor_do_texts_that_a_template_deletes_from(folder):
    deletes = "{{ messages[0].content.replace('/think', '').replace('<b>', '') }}<end>"
    model = text_model(folder, deletes)
    assert prompt_tokens(model, user("<e/thinknd>")) == [*b"<end>", END]
    assert prompt_tokens(model, user("<b><e")) == [*b"<e", END]
    with pytest.raises(ArgumentError, match="would join parts of prompt into a special token"):
        prompt_tokens(model, user("<e<b>nd>"))


def test_no_chat_gets_a_special_token_from_a_template_that_trims_deletes_and_joins(folder):
    shown = "(m.role ~ m.content | trim).replace('user', '').replace('/x', '').replace('<b>', '')"
    model = text_model(folder, "{% for m in messages %}{{ " + shown + " }}{% endfor %}<end>")
    chance, parts, refused = random.Random(0), ["<", "<e", "e", "nd>", "end>", "/x", "<b>", " "], 0
    for _ in range(500):
        chat = [m for _ in "ab" for m in user("".join(chance.choices(parts, k=3)))]
        text = "".join(m["content"].strip().replace("/x", "").replace("<b>", "") for m in chat)
        try:
            assert prompt_tokens(model, chat) == [*text.encode(), END]
        except ArgumentError:
            assert "<end>" in text
            refused += 1
    assert 0 < refused < 100


def test_nor_do_the_parts_of_a_token_that_begins_with_a_letter(folder):
    joins = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}rest"
    model = text_model(folder, joins, added_tokens=[added(END, "rest", True)])
    assert prompt_tokens(model, user("r") + user("est")) == [*b"rest", END]


def test_the_start_of_a_special_token_is_tokenised_as_ever(folder):
    vocabulary = {"type": "BPE", "vocab": {"<": 0, "e": 1, "<e": 2}, "merges": ["< e"]}
    changes = {
        "model": vocabulary,
        "pre_tokenizer": None,
        "added_tokens": [added(3, "<end>", True)],
    }
    model = text_model(folder, "{{ messages[0].content }}<end>", **changes)
    assert prompt_tokens(model, user("<e")) == [2, 3]


def test_a_templates_own_markup_is_for_the_assistant_alone(folder):
    tokens = [added(END, "<end>", True), added(THINK, "<think>", False)]
    model = text_model(folder, "{{ messages[0].content }}<think>", added_tokens=tokens)
    assert prompt_tokens(model, user("<think>")) == [*b"<think>", THINK]
    said = [{"role": "assistant", "content": "<think><end>"}]
    assert prompt_tokens(model, said) == [THINK, *b"<end>", THINK]


def test_sentencepiece_adds_no_space_inside_a_spelled_token(folder):
    pieces = ["▁", "\n", *"<end>a"]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    vocabulary = {"type": "BPE", "vocab": {p: i for i, p in enumerate(pieces)}, "merges": []}
    changes = {"model": vocabulary, "pre_tokenizer": spaces, "decoder": spaces}
    changes["added_tokens"] = [added(len(pieces), "<end>", True)]
    model = text_model(folder, "{{ messages[0].content }}", **changes)
    tokens = prompt_tokens(model, user("a<end> a"))
    assert "".join(pieces[token] for token in tokens) == "▁a<end>▁a"


def test_text_that_a_normaliser_would_make_special_is_refused(folder):
    tokens = [added(END, "<end>", True) | {"normalized": True}]
    model = text_model(folder, added_tokens=tokens, normalizer={"type": "Lowercase"})
    with pytest.raises(ArgumentError, match="only read as a special token"):
        prompt_tokens(model, user("<END>"))


def test_messages_are_normalised(folder):
    model = text_model(folder, "{{ messages[0] | tojson }}")
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    chat = user(parts, tool_calls=None, reasoning="r", name="Ann")
    reasoning = dict.fromkeys(["reasoning", "reasoning_content", "thinking"], "r")
    assert [json.loads(bytes(prompt_tokens(model, chat)))] == user("a\nb", name="Ann", **reasoning)
    with pytest.raises(ArgumentError, match="only text"):
        prompt_tokens(model, user([{"type": "image_url"}]))


def test_a_developers_message_is_the_systems_unless_the_template_knows_the_role(folder):
    chat = user("a", role="developer")
    assert prompt_tokens(text_model(folder), chat) == [*b"system: a", END, *b"assistant: "]
    knowing = text_model(folder, "{{ messages[0].role == 'developer' }}")
    assert bytes(prompt_tokens(knowing, chat)) == b"True"


def test_a_template_that_fails_blames_the_chat_only_if_it_can_render_another(folder):
    model = text_model(folder, "{{ 'a' + (extra or '') }}")
    with pytest.raises(ArgumentError, match="cannot render this chat"):
        prompt_tokens(model, user(""), chat_template_kwargs={"extra": 1})
    with pytest.raises(SetupError, match="chat template failed"):
        prompt_tokens(text_model(folder, "{{ 'a' + 1 }}"), user(""))


def test_the_final_message_can_be_continued(letters):
    chat = [{"role": "assistant", "content": "One, "}]
    assert bytes(prompt_tokens(letters._text, chat, continue_final_message=True)) == (
        b"assistant: One, "
    )
    for prompt, options in [("a", {}), (chat, {"add_generation_prompt": True})]:
        with pytest.raises(ArgumentError) as caught:
            prompt_tokens(letters._text, prompt, continue_final_message=True, **options)
        assert caught.value.parameter == "continue_final_message"


def test_a_prompt_is_cut_only_on_request_and_keeps_its_end(letters):
    long = "x" * 100_000 + "abc"
    for prompt, end in [(long, b"xabc"), (list(long.encode()), b"xabc"), (user(long), b"nt: ")]:
        assert bytes(prompt_tokens(letters._text, prompt, truncate_prompt_tokens=4)) == end
        with pytest.raises(ContextError):
            prompt_tokens(letters._text, prompt)


def test_a_model_is_a_snapshot_and_an_adapters_files_come_first(folder, tmp_path):
    model = text_model(folder, "base{{ eos_token }}")
    for path in folder.iterdir():
        path.unlink()
    assert prompt_tokens(model, user("")) == [*b"base", END]

    adapter = causal_folder(tmp_path / "adapter")
    (adapter / "chat_template.jinja").unlink()
    config = {"chat_template": "own\r\n{{ eos_token }}", "eos_token": {"content": "z"}}
    (adapter / "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    (adapter / "generation_config.json").write_text('{"temperature": 0.5}')
    own = model.with_adapter(adapter)
    assert bytes(prompt_tokens(own, user(""))) == b"own\nz"
    assert own.end_tokens == {END, ord("z")} and own.generation.defaults(1) == {"temperature": 0.5}
    assert model.with_adapter(tmp_path / "nothing") is model


def test_equal_tokenizers_are_parsed_once(folder, tmp_path):
    model = pyinterp.load_model(folder)._text
    assert model.with_adapter(causal_folder(tmp_path / "own")).tokenizer() is model.tokenizer()


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("generation_config.json", {"num_beams": 4}, "sets num_beams to 4"),
        ("generation_config.json", {"suppress_tokens": ["a"]}, "suppress_tokens must be token ids"),
        ("text.json", {"generation_fields": ["newer"]}, "sets newer to 1"),
        ("added_tokens.json", {"<new>": 300}, "adds the token '<new>'"),
        ("tokenizer_config.json", {"chat_template": 3}, "chat_template must be text"),
    ],
)
def test_a_saved_setting_that_cannot_be_honoured_is_refused_by_name(folder, name, fields, message):
    (folder / "chat_template.jinja").unlink()
    (folder / "generation_config.json").write_text('{"newer": 1, "suppress_tokens": [999]}')
    pyinterp.load_model(folder)._text.prepare()  # transformers, too, ignores an unknown field
    (folder / name).write_text(json.dumps(fields))
    with pytest.raises(SetupError, match=message):
        pyinterp.load_model(folder)._text.prepare()


def test_saved_sampling_settings_stand_in_for_none(start, folder, plain):
    saved = {"temperature": 9, "top_k": 3, "repetition_penalty": 1.5, "max_new_tokens": 12}
    (folder / "generation_config.json").write_text(json.dumps(saved))

    def said(tenant, **options):
        return [piece.token for piece in tenant.generate("a", seed=1, **options)]

    tenant = start(folder)
    assert said(tenant, temperature=None) == said(plain, **saved) != said(tenant)
    assert said(tenant, temperature=None, top_k=0) == said(plain, **saved | {"top_k": None})
    assert said(tenant) == said(plain, **saved | {"temperature": 0})


def test_a_prompt_that_is_cut_to_fit_leaves_room_for_the_answer(plain):
    generation = plain.generate("a" * 300, truncate_prompt_tokens=-1, max_new_tokens=6)
    assert (generation.prompt_tokens, len(list(generation))) == (250, 6)
