"""Run by a Python that has both PyTorch and pyinterp: `pyinterp export` of the zoo's decoders.

    python -m zoo.generate FOLDER MODEL...

FOLDER/MODEL.json gets the command's refusal, or the tokens of a tenant and of transformers, and
whether the logits have the same bits however a prompt is cut into steps.
"""

import contextlib
import io
import json
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import pyinterp
from pyinterp._program.description import leaves
from pyinterp.cli import main

from .architectures import RECIPES
from .export import disturb, small_config
from .inputs import VOCABULARY, words

PROMPT_TOKENS, NEW_TOKENS = 12, 8


def save(recipe, source):
    """In bfloat16, as most are published, and with no token that ends a generation."""
    kind = getattr(transformers, recipe.model)
    torch.manual_seed(0)
    model = kind(small_config(kind.config_class, recipe.config))
    with torch.no_grad():
        disturb(model)
    model.generation_config = transformers.GenerationConfig(eos_token_id=[VOCABULARY - 1])
    model.bfloat16().save_pretrained(source)
    tokens = Tokenizer(models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, unk_token="w3"))
    tokens.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokens).save_pretrained(source)


def outcome(recipe, scratch):
    source, folder = scratch / "source", scratch / "folder"
    with contextlib.redirect_stderr(io.StringIO()) as said:
        save(recipe, source)
        if main(["export", str(source), str(folder)]):
            return {"refusal": said.getvalue().rpartition("error: ")[2]}
        model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    prompt = torch.from_numpy(words(1, PROMPT_TOKENS))
    expected = model.generate(prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    loaded = pyinterp.load_model(folder)
    with pyinterp.Tenant(loaded) as tenant:
        pieces = tenant.generate(prompt[0].tolist(), max_new_tokens=NEW_TOKENS, temperature=0)
        tokens = [piece.token for piece in pieces]
    long = words(1, 70)
    return {
        "tokens": tokens,
        "expected": expected[0, PROMPT_TOKENS:].tolist(),
        "is_narrowed": is_narrowed(loaded.program),
        "is_invariant": len({last_logits(loaded.program, long, size) for size in (1, 9, 70)}) == 1,
    }


def is_narrowed(program):
    """Whether a step reads only the filled positions of the KV cache."""
    nodes = program._part("nodes")
    writes = [node for node in nodes if node["target"] == "aten::index_copy_"]
    caches = {node["results"] for node in writes if node["args"][0].startswith(b"@")}
    readers = [
        node["target"]
        for node in nodes
        if any(leaf in caches for _, leaf in leaves(node["args"]) if isinstance(leaf, bytes))
    ]
    return bool(readers) and set(readers) <= {"aten::slice.Tensor", "aten::narrow"}


def last_logits(program, tokens, chunk):
    instance, positions = program.instantiate(), np.arange(tokens.shape[1])
    for start in positions[::chunk]:
        logits = instance(tokens[:, start : start + chunk], positions[start : start + chunk])
    return logits.numpy().tobytes()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    for name in sys.argv[2:]:
        transformers.set_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            result = outcome(RECIPES[name], Path(scratch))
        Path(sys.argv[1], f"{name}.json").write_text(json.dumps(result))
