"""Folders of format 1 give the tokens that they gave when they were exported."""

import json

import pytest

import pyinterp

from .format_1 import NAMES, PROMPTS, unpack


@pytest.mark.parametrize("name", NAMES)
def test_greedy_tokens_are_those_of_the_release(tmp_path, name):
    expected = json.loads((unpack(tmp_path) / "tokens.json").read_text())[name]
    with pyinterp.Tenant(pyinterp.load_model(tmp_path / name)) as tenant:
        generations = [tenant.generate(prompt, max_new_tokens=24) for prompt in PROMPTS]
        assert [[piece.token for piece in each] for each in generations] == expected
