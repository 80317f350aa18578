"""The real `openai` package against a real server, on tiny models with a token for each byte."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
from text.folders import (
    END,
    WIDTH,
    causal_folder,
    embedding_folder,
    expected_embedding,
    expected_logits,
)

from .server import MODEL, hold, serving, wait_until

CHAT = [{"role": "user", "content": "hi"}]
CHAT_IDS = [*b"user: hi", END, *b"assistant: "]
RIVERS_IDS = [*b"user: Name three rivers.", END, *b"assistant: "]
REPLY = 'naïve\n\n"🙂" data: x'
# It runs the code in its `params` at one step of each generation.
PAUSING = """
import pyinterp
params, steps = pyinterp.current_tenant().params, []

@pyinterp.override("aten::embedding")
def embedding(base, weight, ids, *rest):
    if len(ids) > 1:
        steps.clear()
    steps.append(None)
    if len(steps) == params["step"]:
        exec(params["code"])
    return base(weight, ids, *rest)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("openai")
    causal_folder(directory / "letters")
    causal_folder(directory / "scripted", script=[*CHAT_IDS, *REPLY.encode()])
    causal_folder(directory / "tuned", script=[*RIVERS_IDS, *b"Nile, Po, Ob"])
    embedding_folder(directory / "embedder")
    framed = embedding_folder(directory / "framed") / "tokenizer.json"
    ends = {"type": "BertProcessing", "cls": ["<end>", END], "sep": ["<end>", END]}
    framed.write_text(json.dumps(json.loads(framed.read_text()) | {"post_processor": ends}))
    (directory / "model.py").write_text(MODEL)
    (directory / "pausing.py").write_text(PAUSING)
    os.mkfifo(gate := directory / "gate")

    def pausing(step, code):
        params = f"params = {{ step = {step}, code = {json.dumps(code)} }}"
        return f'model = "letters"\nfile = "pausing.py"\n{params}'

    tenants = {
        "letters": 'model = "letters"\nconcurrency = 4',
        "counted": 'model = "letters"',
        "scripted": 'model = "scripted"',
        "embedder": 'model = "embedder"',
        "framed": 'model = "framed"',
        "tuned": 'model = "tuned"',
        "tensors": 'model = "model.py"',
        "gated": pausing(3, f"open({str(gate)!r}).read()") + "\nqueue_size = 0",
        "failing": pausing(3, "raise ValueError('a secret')"),
        "stuck": pausing(1, "while True: pass") + "\ntimeout = 0.3",
        "hurried": pausing(1, "while True: pass") + "\ngenerate_timeout = 0.3",
    }
    config = directory / "serve.toml"
    config.write_text("".join(f"[tenants.{name}]\n{keys}\n" for name, keys in tenants.items()))
    with serving("--config", config) as server:
        server.gate = gate
        yield server


@pytest.fixture(scope="module")
def api(server):
    with server.openai() as client:
        yield client


def greedy(tokens, count):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(expected_logits(tokens).argmax())
    return bytes(tokens[-count:]).decode()


def chat(api, model, **options):
    return api.chat.completions.create(model=model, **{"messages": CHAT} | options)


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_the_models_are_the_tenants_that_handle_text(api):
    names = [model.id for model in api.models.list()]
    assert names[:4] == ["letters", "counted", "scripted", "embedder"] and "tensors" not in names
    assert api.models.retrieve("letters").object == "model"


def test_the_guides_example_prints_the_reply(server, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "guides" / "openai.md").read_text()
    (example,) = re.findall(r"```py\n(.*?)```", page, re.S)
    assert "127.0.0.1:8000" in example
    monkeypatch.setenv("no_proxy", "*")
    names = {}
    exec(example.replace("127.0.0.1:8000", server.address), names)
    names["client"].close()
    assert capsys.readouterr().out == "Nile, Po, Ob"


def test_a_chat_ends_at_the_end_token_and_reports_its_usage(api):
    answer = chat(api, "scripted")
    (choice,) = answer.choices
    assert (choice.message.role, choice.message.content) == ("assistant", REPLY)
    assert (answer.object, answer.model) == ("chat.completion", "scripted")
    assert choice.finish_reason == "stop"
    new_tokens = len(REPLY.encode()) + 1
    assert answer.usage.prompt_tokens == len(CHAT_IDS)
    assert answer.usage.completion_tokens == new_tokens
    assert answer.usage.total_tokens == len(CHAT_IDS) + new_tokens


def test_a_stream_has_the_same_text_and_usage(api):
    *chunks, last = chat(api, "scripted", stream=True, stream_options={"include_usage": True})
    assert text_of(chunks) == REPLY and chunks[0].choices[0].delta.role == "assistant"
    reasons = [chunk.choices[0].finish_reason for chunk in chunks]
    assert reasons == [None] * (len(chunks) - 1) + ["stop"]
    assert (last.choices, last.usage) == ([], chat(api, "scripted").usage)
    assert len({chunk.id for chunk in [*chunks, last]}) == 1


def test_the_clients_stream_helper_works_and_its_message_can_be_sent_back(api):
    with api.chat.completions.stream(model="scripted", messages=CHAT) as stream:
        message = stream.get_final_completion().choices[0].message
    assert message.content == REPLY
    history = [*CHAT, message, {"role": "user", "content": [{"type": "text", "text": "more"}]}]
    ids = [*CHAT_IDS, *REPLY.encode(), END, *b"user: more", END, *b"assistant: "]
    answer = chat(api, "letters", messages=history, temperature=0, max_completion_tokens=5)
    assert answer.choices[0].message.content == greedy(ids, 5)
    assert answer.choices[0].finish_reason == "length"


def test_a_stop_string_ends_the_text(api):
    (choice,) = chat(api, "scripted", stop=["\n\n", "zz"]).choices
    assert (choice.message.content, choice.finish_reason) == ("naïve", "stop")


@pytest.mark.filterwarnings("ignore:deprecated")  # The package says so of this route.
@pytest.mark.parametrize("prompt", [["ab", "xyz"], [list(b"ab"), list(b"xyz")]])
def test_each_prompt_of_a_completion_gets_a_choice(api, prompt):
    expected = [greedy(b"ab", 16), greedy(b"xyz", 16)]
    answer = api.completions.create(model="letters", prompt=prompt, temperature=0)
    assert [choice.text for choice in answer.choices] == expected
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (5, 32)
    texts = ["", ""]
    for chunk in api.completions.create(model="letters", prompt=prompt, top_p=0, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == expected


def test_a_seed_gives_one_text_alone_and_in_company(api):
    def sample(seed):
        return chat(api, "letters", seed=seed, max_tokens=20).choices[0].message.content

    alone = [sample(seed) for seed in (-1, 0, 1, 2)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(sample, (-1, 0, 1, 2))) == alone
    assert len(set(alone)) == 4


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float", "dimensions": 16}])
def test_embeddings(api, options):
    answer = api.embeddings.create(model="embedder", input=["a", "longer é"], **options)
    expected = [expected_embedding(text.encode()) for text in ("a", "longer é")]
    np.testing.assert_allclose([row.embedding for row in answer.data], expected, atol=1e-4)
    assert [row.index for row in answer.data] == [0, 1] and answer.usage.total_tokens == 10
    for one in ("a", [97]):
        (row,) = api.embeddings.create(model="embedder", input=one, **options).data
        np.testing.assert_allclose(row.embedding, expected[0], atol=1e-4)


def test_ids_of_another_tokenizer_get_no_embedding(api):
    text, own = api.embeddings.create(model="framed", input="a"), [END, 97, END]
    assert api.embeddings.create(model="framed", input=own).data == text.data
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length") as caught:
        api.embeddings.create(model="framed", input=[own, [64]])
    assert caught.value.param == "input"


def test_parameters_that_ask_for_nothing_are_accepted(api):
    idle = {"n": 1, "frequency_penalty": 0.0, "logprobs": False, "tools": [], "user": "me"}
    idle |= {
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "metadata": {"a": "b"},
        "store": True,
        "functions": [],
    }
    idle |= {"stop": "", "stream_options": {"include_usage": False}}
    others = {"top_k": -1, "min_p": 0, "repetition_penalty": 1.0, "seed": None}
    assert chat(api, "scripted", extra_body=others, **idle).choices[0].message.content == REPLY
    assert api.completions.create(model="scripted", prompt="a", extra_body=idle).choices


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
TOO_LONG = "context_length_exceeded"
USAGE = {"include_usage": True}
TOOLS = {"tool_choice": "required", "tools": [{"type": "function"}]}
NO_SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "nothing"}}}
REFUSED = [
    ("chat/completions", {"n": 129}, "n", "invalid_value"),
    ("chat/completions", {"best_of": 2}, "best_of", "unsupported_parameter"),
    ("chat/completions", TOOLS, "tools", None),
    ("chat/completions", {"tool_choice": "required"}, "tool_choice", None),
    ("chat/completions", {"response_format": NO_SCHEMA, "stream": True}, "response_format", None),
    ("chat/completions", {"logit_bias": {"999": 1}}, "logit_bias", None),
    ("chat/completions", {"logit_bias": {"a": 1}}, "logit_bias", "invalid_value"),
    ("chat/completions", {"top_logprobs": 2}, "top_logprobs", "invalid_value"),
    ("chat/completions", {"max_completion_tokens": 999}, "max_completion_tokens", TOO_LONG),
    (
        "chat/completions",
        {"messages": [CHAT[0] | {"audio": {}}]},
        "messages[0].audio",
        "unsupported_parameter",
    ),
    ("chat/completions", {"model": None}, "model", "missing_required_parameter"),
    ("chat/completions", {"novel": 1}, "novel", "unsupported_parameter"),
    ("chat/completions", {"temperature": 3}, "temperature", "invalid_value"),
    ("chat/completions", {"max_tokens": 0}, "max_tokens", "invalid_value"),
    ("chat/completions", {"messages": IMAGE}, "messages[0].content[0].type", "invalid_value"),
    ("chat/completions", {"messages": [{"role": "robot"}]}, "messages[0].role", "invalid_value"),
    ("chat/completions", {"messages": None}, "messages", "missing_required_parameter"),
    ("chat/completions", {"stream_options": USAGE}, "stream_options", "invalid_value"),
    ("chat/completions", {"model": "embedder"}, "model", None),
    ("chat/completions", {"model": "tensors"}, "model", None),
    ("completions", {"max_tokens": 0}, "max_tokens", "invalid_value"),
    ("completions", {"prompt": "a" * 300, "stream": True}, "prompt", TOO_LONG),
    ("completions", {"prompt": ["a", "a" * 300], "stream": True}, "prompt", TOO_LONG),
    ("completions", {"prompt": [999]}, "prompt", None),
    ("completions", {"prompt": "\ud800"}, "prompt", None),
    ("completions", {"prompt": ["a"] * 33, "n": 4}, "prompt", "invalid_value"),
    ("embeddings", {"input": "a" * 65}, "input", TOO_LONG),
    ("embeddings", {"input": []}, "input", "invalid_value"),
    ("embeddings", {"dimensions": 17}, "dimensions", None),
]


@pytest.mark.parametrize(("route", "change", "param", "code"), REFUSED, ids=range(len(REFUSED)))
def test_a_refusal_names_its_parameter(server, route, change, param, code):
    good = {
        "chat/completions": {"model": "letters", "messages": CHAT},
        "completions": {"model": "letters", "prompt": "a"},
        "embeddings": {"model": "embedder", "input": "a"},
    }
    reply = server.post(f"/v1/{route}", good[route] | change)
    error = reply.json["error"]
    assert (reply.status, error["type"]) == (400, "invalid_request_error"), error
    assert (error["param"], error["code"]) == (param, code), error


def test_the_client_raises_its_own_errors(api, server):
    for name in ("absent", "org/model"):
        with pytest.raises(openai.NotFoundError) as caught:
            chat(api, name)
        assert caught.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError) as caught:
        chat(api, "letters", max_tokens=1000)
    assert caught.value.code == "context_length_exceeded"
    assert "/v1/responses" in server.post("/v1/responses", {}).json["error"]["message"]


def test_a_faulty_folder_is_blamed_on_the_server_and_only_the_log_has_its_path(tmp_path):
    faults = {
        "syntax": ("chat_template.jinja", "{% for x in %}"),
        "undefined": ("chat_template.jinja", "{{ absent.name }}"),
        "tokenizer": ("tokenizer.json", "{}"),
        "ends": ("generation_config.json", '{"eos_token_id": "x"}'),
        "settings": ("tokenizer_config.json", "{"),
        "picky": ("chat_template.jinja", "{{ raise_exception('no users') }}"),
    }
    for name, (file, text) in faults.items():
        (causal_folder(tmp_path / name) / file).write_text(text)
    config = tmp_path / "serve.toml"
    config.write_text("".join(f'[tenants.{name}]\nmodel = "{name}"\n' for name in faults))
    with serving("--config", config) as server:
        assert f"{tmp_path}/syntax's chat template, line 1" in server.log()
        for name in faults:
            reply = server.post("/v1/chat/completions", {"model": name, "messages": CHAT})
            assert reply.status == (400 if name == "picky" else 500), reply.body
            for each in (
                reply,
                server.get(f"/tokenizer_info?model={name}"),
                server.post("/tokenize", {"prompt": "a"}),
            ):
                assert str(tmp_path).encode() not in each.body
        assert "picky" in [row["id"] for row in server.get("/v1/models").json["data"]]
        assert "'absent' is undefined" in server.log()
        assert server.post("/v1/completions", {"model": "syntax", "prompt": "a"}).status == 200


def test_a_failure_in_a_stream_comes_after_its_text_and_hides_the_message(api):
    chunks = []
    with pytest.raises(openai.APIError, match="raised ValueError; see the server's log"):
        for chunk in chat(api, "failing", temperature=0, stream=True):
            chunks.append(chunk)
    assert text_of(chunks) == greedy(CHAT_IDS, 2)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("stuck", r"\(its timeout\) in one step"), ("hurried", r"0.3 s \(its generate_timeout")],
)
def test_each_step_and_the_whole_generation_have_a_deadline(api, name, cause):
    with pytest.raises(openai.InternalServerError, match=cause) as caught:
        chat(api, name)
    assert caught.value.status_code == 504


def test_a_wait_for_the_cache_holds_up_one_tenant_and_is_no_step(tmp_path, monkeypatch):
    monkeypatch.setenv("PYINTERP_CACHE_BYTES", str(520 * WIDTH * 4))  # A context is 256 tokens.
    causal_folder(tmp_path / "letters")
    (tmp_path / "pausing.py").write_text(PAUSING)
    os.mkfifo(gate := tmp_path / "gate")
    config = tmp_path / "serve.toml"
    tenants = '[tenants.other]\nmodel = "letters"\n[tenants.greedy]\nmodel = "letters"\n'
    params = f"params = {{ step = 230, code = {json.dumps(f'open({str(gate)!r}).read()')} }}"
    config.write_text(f'{tenants}file = "pausing.py"\n{params}')
    with serving("--config", config) as server, server.openai() as api:
        with ThreadPoolExecutor(1) as pool:
            holder = pool.submit(chat, api, "greedy")
            with hold(gate):
                # The new version has short time-outs, and the old one's cache counts against it.
                config.write_text(f"{tenants}timeout = 0.5\ngenerate_timeout = 1.5")
                assert server.change("load", "greedy").status == 200
                with pytest.raises(openai.InternalServerError, match="memory for its KV cache"):
                    chat(api, "greedy")
                assert chat(api, "other").usage.total_tokens == 256
        assert holder.result().usage.total_tokens == 256


def test_closing_a_stream_stops_its_generation_and_frees_its_place(api, server):
    stream = chat(api, "gated", stream=True, max_tokens=100)
    with hold(server.gate):
        with pytest.raises(openai.InternalServerError, match="is full"):
            chat(api, "gated")
        stream.close()
        wait_until(lambda: server.metric("admitted_requests", tenant="gated") == 0)
    assert chat(api, "gated", max_tokens=2).usage.completion_tokens == 2
    assert server.metric("generated_tokens_total", tenant="gated") <= 3 + 2


def test_a_stream_outlives_the_replacement_of_its_tenant(api, server):
    stream = chat(api, "gated", stream=True, temperature=0, max_tokens=8)
    with hold(server.gate):
        assert server.change("load", "gated").status == 200
    assert text_of(stream) == greedy(CHAT_IDS, 8)


def test_metrics_count_tokens_and_time_the_first(api, server):
    for _ in range(2):
        chat(api, "counted", max_tokens=7)
    assert server.metric("prompt_tokens_total", tenant="counted") == 2 * len(CHAT_IDS)
    assert server.metric("generated_tokens_total", tenant="counted") == 14
    assert server.metric("time_to_first_token_seconds_count", tenant="counted") == 2
    assert server.metric("requests_total", tenant="counted") == 2


def test_metrics_count_the_requests_in_each_pass(api, server):
    def totals():
        return np.array([server.metric(f"requests_per_pass_{part}") for part in ("count", "sum")])

    before = totals()
    chat(api, "scripted", max_tokens=7)
    assert list(totals() - before) == [7, 7]
