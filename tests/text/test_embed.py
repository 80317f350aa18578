"""Tenant.embed gives each text its own vector, however the texts are batched."""

import json

import numpy as np
import pytest
from programs.archives import close

from pyinterp.text.errors import ContextError

from .folders import WIDTH, embedding_folder, expected_embedding


@pytest.fixture
def folder(tmp_path):
    return embedding_folder(tmp_path / "model")


def test_texts_of_any_lengths_keep_their_order(start, folder):
    tenant = start(folder)
    texts = ["é" * (1 + index * 7 % 30) + chr(97 + index) for index in range(20)]
    close(tenant.embed(texts), np.stack([expected_embedding(text.encode()) for text in texts]))
    close(tenant.embed([[1, 2, 3]])[0], expected_embedding([1, 2, 3]))
    assert tenant.embed("one").shape == (WIDTH,)


def test_a_long_text_is_cut_or_refused(start, folder):
    tenant = start(folder)
    for text in ("ab" * 32 + "z", "ab" * 32 + "z" * 10_000_000):
        close(tenant.embed(text), expected_embedding(b"ab" * 32))
        with pytest.raises(ContextError, match="context is 64 tokens"):
            tenant.embed(text, truncate=False)


def test_a_tokenizer_that_cuts_on_the_left_keeps_the_end(start, folder):
    (folder / "tokenizer_config.json").write_text('{"truncation_side": "left"}')
    tenant = start(folder)
    for text in ("z" + "ab" * 32, "z" * 10_000_000 + "ab" * 32):
        close(tenant.embed(text), expected_embedding(b"ab" * 32))


def test_the_prefix_of_the_model_comes_first(start, folder):
    manifest = '{"format": 1, "task": "embedding", "max_length": 64, "prefix": "query: "}'
    (folder / "pyinterp.json").write_text(manifest, encoding="utf-8-sig")
    close(start(folder).embed("cats"), expected_embedding(b"query: cats"))


def test_prompts_go_by_name(start, folder):
    with pytest.raises(ValueError, match="export it again"):
        start(folder).embed("a", prompt_name="query")
    (folder / "text.json").write_text('{"prompts": {"query": "q ", "passage": "p "}}')
    tenant = start(folder)
    close(tenant.embed("a", prompt_name="query"), expected_embedding(b"q a"))
    close(tenant.embed("a", prompt_name="document"), expected_embedding(b"p a"))
    with pytest.raises(ValueError, match="prompt_name must be one of"):
        tenant.embed("a", prompt_name="title")


def test_dimensions_keeps_the_first_ones(start, folder):
    tenant = start(folder)
    close(tenant.embed(["cat"], dimensions=3)[0], expected_embedding(b"cat")[:3])
    with pytest.raises(ValueError, match="dimensions must be from 1 to 16"):
        tenant.embed("cat", dimensions=17)


def test_a_text_is_cut_by_its_tokens_and_not_its_characters(start, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["normalizer"] = {"type": "Replace", "pattern": {"String": " "}, "content": ""}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    close(start(folder).embed("a" + " " * 100_000 + "b"), expected_embedding(b"ab"))


def test_each_tenant_embeds_with_its_own_overrides(start, folder):
    doubled = start(folder, "pyinterp.override('aten::linear')(lambda base, *a: base(*a) * 2)")
    close(doubled.embed("cat"), 2 * expected_embedding(b"cat"))
    close(start(doubled.model).embed("cat"), expected_embedding(b"cat"))


def test_bad_texts_are_the_fault_of_the_request(start, folder):
    tenant = start(folder)
    for texts, message in [
        ([], "1 to 2048 texts"),
        (["a"] * 2049, "1 to 2048 texts"),
        (None, "1 to 2048 texts"),
        (["a", ""], "has no tokens"),
        ([None], "not NoneType"),
        ([[999]], "no token id from 0 to 256"),
        (["\ud800"], "not valid Unicode"),
    ]:
        with pytest.raises(ValueError, match=message) as caught:
            tenant.embed(texts)
        assert (caught.value.origin, caught.value.parameter) == ("request", "texts")
    with pytest.raises(ValueError, match=r"cannot generate.*causal language model"):
        tenant.generate("a")
