"""What applications send beyond plain chat, through the `openai` package, on tiny models."""

import json
import re

import numpy as np
import openai
import pytest
from text.folders import (
    END,
    causal_folder,
    classifier_folder,
    embedding_folder,
    expected_class_logits,
    expected_embedding,
    expected_logits,
)

from .server import serving

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # as the package calls completions

CHAT = [{"role": "user", "content": "hi"}]
CHAT_IDS = [*b"user: hi", END, *b"assistant: "]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": ["Paris", "Oslo"]}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}
TOOL_TEMPLATE = (
    "{% if tools %}Call these in <tool_call> tags: {{ tools | tojson }}{% endif %}"
    "{% for message in messages %}{{ message.role }}: {{ message.content }};{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
# It calls `weather`, and repeats the result once it has one.
CALLING = r"""
import re, pyinterp

@pyinterp.override("pyinterp::sample")
def sample(base, logits):
    request = pyinterp.current_request()
    if not request.state:
        result = re.search(rb"tool: (.*?);", bytes(request.tokens))
        call = b'<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
        request.state["rest"] = iter([*(result[1] if result else call), 256])
    return next(request.state["rest"])
"""
STEERED = """
import pyinterp
pyinterp.current_tenant().declare(pure=True, request_params={"by": 0.0, "priority": 1})

@pyinterp.after("aten::linear", where=["head", "proj"])
def steer(result, *_):
    request = pyinterp.current_request()
    request.emit("seen", pyinterp.tensor([request.params["by"], request.params["priority"]]))
    return result + request.params["by"]
"""


def calling_folder(directory):
    """Gives the table of a tenant named "caller"."""
    (causal_folder(directory / "calling", 4096) / "chat_template.jinja").write_text(TOOL_TEMPLATE)
    (directory / "calling.py").write_text(CALLING)
    return '[tenants.caller]\nmodel = "calling"\nfile = "calling.py"\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("applications")
    causal_folder(directory / "letters", 1024)
    causal_folder(directory / "scripted", script=b"a\xc3\xa9z")
    saved = {"eos_token_id": END, "do_sample": True, "top_k": 1}
    (causal_folder(directory / "narrow") / "generation_config.json").write_text(json.dumps(saved))
    embedding_folder(directory / "embedder")
    classifier_folder(directory / "ranker", 1)
    classifier_folder(directory / "judge", 2, id2label={"0": "no", "1": "yes"})
    (directory / "steered.py").write_text(STEERED)
    tables = [
        f'[tenants.{name}]\nmodel = "{name}"\n'
        for name in ("letters", "scripted", "narrow", "embedder", "ranker", "judge")
    ]
    for name in "letters", "embedder":
        tables.append(f'[tenants.steered-{name}]\nmodel = "{name}"\nfile = "steered.py"\n')
    (directory / "serve.toml").write_text("".join(tables) + calling_folder(directory))
    with serving("--config", directory / "serve.toml") as server:
        yield server


@pytest.fixture(scope="module")
def api(server):
    with server.openai() as client:
        yield client


def chat(api, model="letters", extra=None, **options):
    return api.chat.completions.create(
        model=model, extra_body=extra, **{"messages": CHAT} | options
    )


def complete(api, model="letters", extra=None, **options):
    return api.completions.create(model=model, extra_body=extra, **{"prompt": "ab"} | options)


def logprobs_after(tokens):
    logits = expected_logits(tokens)
    return logits - np.logaddexp.reduce(logits)


def test_a_chats_logprobs_are_the_models_whole_or_streamed(api):
    options = {"logprobs": True, "top_logprobs": 3, "max_tokens": 4, "seed": 1, "temperature": 2}
    (choice,) = chat(api, **options).choices
    said = choice.message.content.encode()
    for index, entry in enumerate(choice.logprobs.content):
        expected = logprobs_after([*CHAT_IDS, *said[:index]])
        assert (entry.token, entry.bytes) == (chr(said[index]), [said[index]])
        assert entry.logprob == pytest.approx(expected[said[index]], abs=1e-3)
        assert [each.bytes[0] for each in entry.top_logprobs] == list(np.argsort(-expected)[:3])
    chunks = [chunk.choices[0].logprobs for chunk in chat(api, **options, stream=True)]
    assert [each.content for each in chunks if each] == [[each] for each in choice.logprobs.content]
    assert len(said) == 4


@pytest.mark.parametrize("max_tokens", [0, 2])
@pytest.mark.parametrize("prompt", ["river", list(b"river")])
def test_echo_scores_the_prompt(api, prompt, max_tokens):
    answer = complete(api, prompt=prompt, echo=True, logprobs=1, max_tokens=max_tokens, n=2)
    assert answer.usage.completion_tokens == 2 * max_tokens and len(answer.choices) == 2
    for choice in answer.choices:
        text, scored = choice.text, choice.logprobs
        assert (
            text[:5] == "river" and len(text) == 5 + max_tokens and choice.finish_reason == "length"
        )
        assert (scored.tokens, scored.text_offset) == (list(text), list(range(len(text))))
        assert scored.token_logprobs[0] is None and scored.top_logprobs[0] is None
        for index in range(1, len(text)):
            expected = logprobs_after(text[:index].encode())
            assert scored.token_logprobs[index] == pytest.approx(
                expected[ord(text[index])], abs=1e-3
            )
            assert set(scored.top_logprobs[index]) == {text[index], chr(expected.argmax())}
    (plain,) = complete(api, prompt=prompt, echo=True, max_tokens=max_tokens).choices
    assert plain.text[:5] == "river" and plain.logprobs is None


def test_a_token_that_is_part_of_a_character_is_spelled_in_bytes(api):
    (choice,) = complete(api, "scripted", prompt="a", logprobs=0).choices
    assert choice.logprobs.tokens == [r"bytes:\xc3", r"bytes:\xa9", "z", "<end>"]
    assert (choice.text, choice.logprobs.text_offset) == ("éz", [0, 0, 1, 2])


def test_each_of_n_choices_has_a_seed_of_its_own(api):
    options = {"max_tokens": 12, "temperature": 2}
    alone = [
        complete(api, prompt=p, seed=5 + i, **options).choices[0].text
        for p in "ab"
        for i in range(3)
    ]
    answer = complete(api, prompt=["a", "b"], n=3, seed=5, **options)
    assert [(each.index, each.text) for each in answer.choices] == list(enumerate(alone))
    assert len(set(alone)) == 6
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (2, 72)
    with api.chat.completions.stream(
        model="letters", messages=CHAT, n=3, seed=5, max_tokens=9
    ) as stream:
        with pytest.raises(openai.LengthFinishReasonError) as cut:
            stream.get_final_completion()
    whole = chat(api, n=3, seed=5, max_tokens=9)
    assert [each.message.content for each in cut.value.completion.choices] == [
        each.message.content for each in whole.choices
    ]


def test_a_chats_stream_opens_all_its_choices_first_and_in_order(api):
    choices = [chunk.choices[0] for chunk in chat(api, n=4, max_tokens=2, stream=True)]
    assert [(each.index, each.delta.role) for each in choices[:4]] == [
        (i, "assistant") for i in range(4)
    ]
    assert not any(each.delta.role for each in choices[4:])


def test_more_choices_than_the_queue_holds_take_turns(api):
    assert len(complete(api, n=128, max_tokens=1).choices) == 128


def test_penalties_biases_and_filters_reach_the_sampler(api):
    def said(extra=None, **options):
        options = {"temperature": 0, "max_tokens": 20} | options
        return complete(api, extra=extra, **options).choices[0].text

    greedy, bias = said(), {ord("q"): 100}
    assert said(logit_bias=bias) == "q" * 20
    for penalised in (
        said(frequency_penalty=2),
        said(presence_penalty=2),
        said({"repetition_penalty": 50}),
    ):
        assert len(set(penalised)) > len(set(greedy))
    assert said({"min_p": 1}, temperature=2) == greedy != said(temperature=2, seed=0)
    assert (
        complete(api, "scripted", {"ignore_eos": True}, max_tokens=9).usage.completion_tokens == 9
    )


def test_a_parameter_that_is_left_out_takes_the_models_default(api):
    def texts(extra=None):
        return {
            each.text for each in complete(api, "narrow", extra, n=4, seed=0, temperature=2).choices
        }

    assert texts() == {complete(api, "narrow", temperature=0).choices[0].text}
    assert len(texts({"top_k": -1})) == 4


def test_a_schema_or_a_regex_constrains_the_answer(api):
    form = {"name": "place", "strict": True, "schema": WEATHER["function"]["parameters"]}
    (choice,) = chat(api, response_format={"type": "json_schema", "json_schema": form}).choices
    assert json.loads(choice.message.content)["city"] in ("Paris", "Oslo")
    (choice,) = chat(
        api, response_format={"type": "json_object"}, logit_bias={ord("}"): 100}
    ).choices
    assert isinstance(json.loads(choice.message.content), dict)
    (choice,) = complete(api, extra={"structured_outputs": {"regex": r"[0-9]{3}-[a-c]"}}).choices
    assert re.fullmatch(r"\d{3}-[a-c]", choice.text) and choice.finish_reason == "stop"


@pytest.mark.parametrize(
    ("model", "choice"),
    [
        ("caller", "auto"),
        ("letters", "required"),
        ("letters", {"type": "function", "function": {"name": "weather"}}),
    ],
)
def test_a_tool_is_called_whole_or_in_deltas(api, model, choice):
    options = {
        "model": model,
        "messages": CHAT,
        "tools": [WEATHER],
        "tool_choice": choice,
        "temperature": 0,
    }
    options["parallel_tool_calls"] = False
    with api.chat.completions.stream(**options) as stream:
        streamed = stream.get_final_completion()
    for answer in api.chat.completions.create(**options), streamed:
        (call,) = answer.choices[0].message.tool_calls
        assert call.id and call.function.name == "weather" and not answer.choices[0].message.content
        assert json.loads(call.function.arguments)["city"] in ("Paris", "Oslo")
        assert answer.choices[0].finish_reason == "tool_calls"


def test_a_tools_result_reaches_the_template(api):
    call = chat(api, "caller", tools=[WEATHER]).choices[0].message
    result = {"role": "tool", "tool_call_id": call.tool_calls[0].id, "content": "rain"}
    (choice,) = chat(api, "caller", tools=[WEATHER], messages=[*CHAT, call, result]).choices
    assert (choice.message.content, choice.finish_reason) == ("rain", "stop")


def test_template_options_and_truncation_change_the_prompt(api):
    def length(**extra):
        return chat(api, extra=extra, max_tokens=1).usage.prompt_tokens

    assert length(continue_final_message=True) == len("user: hi")
    assert length(chat_template_kwargs={"eos_token": ""}) == len(CHAT_IDS) - 1
    assert length(truncate_prompt_tokens=4) == 4


def test_params_go_in_and_outputs_come_back_over_both_protocols(api, server):
    assert api.models.retrieve("steered-letters").request_params == {"by": 0.0, "priority": 1}
    options = {"extra": {"params": {"by": 2}}, "max_tokens": 3}
    assert chat(api, "steered-letters", **options).choices[0].outputs == {"seen": [[2, 1]] * 3}
    chunks = [
        each.choices[0].to_dict() for each in chat(api, "steered-letters", **options, stream=True)
    ]
    assert [seen for each in chunks for seen in each.get("outputs", {}).get("seen", [])] == [
        [2, 1]
    ] * 3
    with pytest.raises(openai.BadRequestError, match="'bye'") as refusal:
        chat(api, "steered-letters", {"params": {"bye": 2}})
    assert refusal.value.param == "params"

    answer = api.embeddings.create(
        model="steered-embedder", input="a", extra_body={"params": {"by": 2}}
    )
    np.testing.assert_allclose(answer.data[0].embedding, expected_embedding(b"a") + 2, atol=1e-4)
    assert answer.outputs == {"seen": [[2, 1]]}

    inputs = [
        {"name": name, "datatype": "INT64", "shape": [1, 1], "data": [1]}
        for name in ("input_ids", "attention_mask")
    ]
    body = {
        "inputs": inputs,
        "parameters": {"by": 3, "priority": 0, "timeout": 0},
        "outputs": [{"name": "seen"}],
    }
    (output,) = server.post("/v2/models/steered-embedder/infer", body).json["outputs"]
    assert output["data"] == [3, 0]


def test_a_prefix_is_reused_only_with_the_same_salt(api, server):
    def cached(salt):
        usage = complete(api, extra={"cache_salt": salt}, prompt="c" * 200, max_tokens=1).usage
        return usage.prompt_tokens_details.cached_tokens

    before = server.metric("cached_tokens_total", tenant="letters")
    counts = [cached(salt) for salt in ("a", "a", "b")]
    assert counts[0] == counts[2] == 0 and counts[1] > 150
    assert server.metric("cached_tokens_total", tenant="letters") == before + counts[1]


def test_embeddings_can_be_shortened_and_their_inputs_cut(api):
    extra = {"truncate_prompt_tokens": -1}
    answer = api.embeddings.create(
        model="embedder", input="a" * 64 + "b", dimensions=8, extra_body=extra
    )
    np.testing.assert_allclose(answer.data[0].embedding, expected_embedding(b"a")[:8], atol=1e-4)


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank"])
def test_documents_come_back_by_their_scores(server, path):
    texts = ["a", "bc", "def", "g"]
    logits = np.array([expected_class_logits([*b"q", END, *text.encode()], 1)[0] for text in texts])
    body = {"model": "ranker", "query": "q", "documents": [*texts[:3], {"text": "g"}], "top_n": 3}
    results = server.post(path, body).json["results"]
    assert [row["index"] for row in results] == list(np.argsort(-logits)[:3])
    for row in results:
        assert row["document"] == {"text": texts[row["index"]]}
        assert row["relevance_score"] == pytest.approx(
            1 / (1 + np.exp(-logits[row["index"]])), abs=1e-4
        )
    error = server.post(path, body | {"documents": ["d" * 99]}).json["error"]
    assert error["code"] == "context_length_exceeded"
    assert (
        server.post(path, body | {"documents": ["d" * 99], "truncate_prompt_tokens": -1}).status
        == 200
    )


def test_texts_are_classified(server):
    rows = server.post("/classify", {"model": "judge", "input": ["ab", "c"]}).json["data"]
    for row, text in zip(rows, [b"ab", b"c"], strict=True):
        weights = np.exp(expected_class_logits(text, 2))
        assert row["probs"] == pytest.approx(weights / weights.sum(), abs=1e-4)
        assert row["label"] == ["no", "yes"][weights.argmax()]
    assert (
        "cannot classify"
        in server.post("/classify", {"model": "letters", "input": "a"}).json["error"]["message"]
    )


def test_the_model_may_be_left_out_only_where_tenants_tokenise_alike(server, tmp_path):
    assert server.post("/tokenize", {"prompt": "a"}).json["error"]["param"] == "model"
    assert server.get("/tokenizer_info?model=letters").json["eos_token"] == "<end>"
    with serving(causal_folder(tmp_path), "--tenant=a", "--tenant=b") as alike:
        assert alike.post("/tokenize", {"prompt": "a"}).json["tokens"] == [97]
        assert alike.get("/tokenizer_info").json["eos_token"] == "<end>"


def test_text_becomes_tokens_and_back(server):
    reply = server.post("/tokenize", {"model": "letters", "messages": CHAT})
    assert reply.json == {"count": len(CHAT_IDS), "max_model_len": 1024, "tokens": CHAT_IDS}
    assert server.post("/tokenize", {"model": "embedder", "prompt": "é"}).json["tokens"] == [
        0xC3,
        0xA9,
    ]
    reply = server.post("/detokenize", {"model": "letters", "tokens": CHAT_IDS})
    assert reply.json == {"prompt": "user: hi<end>assistant: "}
    reply = server.post("/detokenize", {"model": "letters", "tokens": [-1]})
    assert (reply.status, reply.json["error"]["param"]) == (400, "tokens")
