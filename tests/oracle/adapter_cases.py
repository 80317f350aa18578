"""Run by a Python that has both PyTorch and pyinterp: adapters that generate, against PEFT."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import torch
import transformers as hf
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, models, pre_tokenizers

import pyinterp
from pyinterp.cli import main

BOTH, TOKENS, STEPS = ["embed_tokens", "lm_head"], 40, 200
# How many tokens each has, and its options.
ADAPTERS = {
    "dora": (TOKENS, {"target_modules": ["q_proj", "up_proj", *BOTH], "use_dora": True}),
    "own_head": (TOKENS, {"modules_to_save": ["lm_head"]}),
    "trained_tokens": (TOKENS + 3, {"trainable_token_indices": [5, 40, 41, 42]}),
    "saved_tables": (TOKENS + 3, {"modules_to_save": BOTH}),
}


def save_tokenizer(count, folder):
    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(count)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)


def tuned(base, count, options, folder):
    model = copy.deepcopy(base)
    model.resize_token_embeddings(count, mean_resizing=False)
    model = get_peft_model(model, LoraConfig(r=2, **options)).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.add_(torch.randn_like(weight), alpha=0.2)
    model.save_pretrained(folder)
    save_tokenizer(count, folder)
    return model


def check(scratch):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = hf.LlamaConfig(
        vocab_size=TOKENS, num_hidden_layers=1, tie_word_embeddings=True, eos_token_id=None, **sizes
    )
    hf.LlamaForCausalLM(config).save_pretrained(scratch / "base")
    save_tokenizer(TOKENS, scratch / "base")
    assert main(["export", str(scratch / "base"), str(scratch / "out"), "--max-length", "256"]) == 0
    base = hf.LlamaForCausalLM.from_pretrained(scratch / "base")
    references = {name: tuned(base, *each, scratch / name) for name, each in ADAPTERS.items()}
    model = pyinterp.load_model(scratch / "out")

    def generate(name):
        last = ADAPTERS[name][0] - 1
        options = {"max_new_tokens": STEPS, "temperature": 1.0, "seed": 1, "logprobs": 0}
        return [5, last], list(tenants[name].generate(f"w5 w{last}", **options))

    with ExitStack() as stack, ThreadPoolExecutor(len(ADAPTERS)) as threads:
        tenants = {
            name: stack.enter_context(pyinterp.Tenant(model, adapter=scratch / name))
            for name in ADAPTERS
        }
        answers = dict(zip(ADAPTERS, threads.map(generate, ADAPTERS), strict=True))
    for name, (prompt, pieces) in answers.items():
        tokens = [piece.token for piece in pieces]
        assert max(tokens) == prompt[-1], f"{name} never said its last token"
        assert "".join(piece.text for piece in pieces).split() == [f"w{i}" for i in tokens], name
        logits = references[name](torch.tensor([prompt + tokens])).logits[0, 1:-1]
        expected = logits.log_softmax(-1)[range(STEPS), tokens]
        ours = torch.tensor([piece.logprob for piece in pieces])
        torch.testing.assert_close(ours, expected, rtol=0, atol=1e-4)
    assert max(model._scheduler.batch_sizes) > 1


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        check(Path(sys.argv[1]))
