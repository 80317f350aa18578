"""The `openai` package and a real server, against transformers, PEFT and sentence-transformers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serve.server import serving

from .folders import exported_folder
from .made import made_by


@pytest.fixture(scope="module")
def made():
    return made_by("answer_in_transformers.py")


@pytest.fixture(scope="module")
def answers(made):
    return json.loads((made / "answers.json").read_text())


def test_greedy_chat_gives_transformers_text_with_and_without_an_adapter(made, answers):
    assert answers["plain"] != answers["tuned"]

    def check(tenant):
        options = {"model": tenant, "temperature": 0, "max_tokens": answers["max_tokens"]}
        whole, streamed = answers[tenant]
        reply = api.chat.completions.create(messages=whole["messages"], **options)
        assert reply.choices[0].message.content == whole["text"]
        assert reply.choices[0].finish_reason == whole["finish_reason"]
        assert [reply.usage.prompt_tokens, reply.usage.completion_tokens] == whole["tokens"]
        chunks = api.chat.completions.create(messages=streamed["messages"], stream=True, **options)
        choices = [chunk.choices[0] for chunk in chunks]
        assert "".join(choice.delta.content or "" for choice in choices) == streamed["text"]
        assert choices[-1].finish_reason == streamed["finish_reason"]

    tenants = ["--tenant=plain", f"--tenant=tuned={made / 'adapter'}"]
    with (
        serving(exported_folder("smollm2"), *tenants) as server,
        server.openai() as api,
        ThreadPoolExecutor(2) as pool,
    ):
        list(pool.map(check, ["plain", "tuned"]))


def test_embeddings_match_sentence_transformers(answers):
    with serving(exported_folder("minilm"), "--tenant=t") as server, server.openai() as api:
        for form in ({}, {"encoding_format": "float"}):
            rows = api.embeddings.create(model="t", input=answers["texts"], **form).data
            got = [row.embedding for row in rows]
            np.testing.assert_allclose(got, answers["embeddings"], rtol=0, atol=1e-4)
