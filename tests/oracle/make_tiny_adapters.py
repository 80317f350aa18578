"""Saves tiny random models, adapters with each of PEFT's options, and what PEFT computes."""

import copy
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model

TOKENS = 50
SIZES = {"vocab_size": TOKENS, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}
DECODER = SIZES | {"intermediate_size": 24, "use_cache": False}
MODELS = {
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER, tie_word_embeddings=True)),
    "gemma": lambda: hf.Gemma3ForCausalLM(
        hf.Gemma3TextConfig(**DECODER, num_key_value_heads=1, head_dim=8, tie_word_embeddings=False)
    ),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(**SIZES, use_cache=False, attn_implementation="eager")
    ),
    "bert": lambda: hf.BertForSequenceClassification(
        hf.BertConfig(**SIZES, intermediate_size=24, num_labels=3)
    ),
}


def lora(*targets, r=2, **options):
    return LoraConfig(r=r, target_modules=list(targets), **options)


def tokens(count):
    return lambda model: model.resize_token_embeddings(count, mean_resizing=False)


def labels(count):
    return lambda model: setattr(model, "classifier", torch.nn.Linear(16, count))


BOTH = ["embed_tokens", "lm_head"]
# A config, or a change to the model's shape and then a config.
ADAPTERS = {
    "llama": {
        "patterns": lora(
            "q_proj",
            "down_proj",
            rank_pattern={"down_proj": 5, "^model.layers.0.self_attn.q_proj": 3},
            alpha_pattern={r"1\.mlp\.down_proj": 40, "proj": 999},
            use_rslora=True,
        ),
        "head": lora("v_proj", modules_to_save=["lm_head", "norm"]),
        "embedding": lora("v_proj", modules_to_save=["embed_tokens"]),
        "tied_embedding": lora(
            "v_proj", modules_to_save=["embed_tokens"], ensure_weight_tying=True
        ),
        "on_head": lora("lm_head"),
        "on_embedding": lora("embed_tokens"),
        "on_tied_embedding": lora("embed_tokens", ensure_weight_tying=True),
        "dora": lora("q_proj", "down_proj", *BOTH, use_dora=True),
        "all_linear": LoraConfig(r=2, target_modules="all-linear", exclude_modules=["k_proj"]),
        "tokens": lora("v_proj", trainable_token_indices=[9, 3]),
        "tokens_apart": lora(
            "v_proj", trainable_token_indices={"embed_tokens": [9], "lm_head": [4]}
        ),
        "added": (tokens(53), lora("v_proj")),
        "added_and_saved": (tokens(53), lora("v_proj", modules_to_save=BOTH)),
        "added_and_adapted": (tokens(53), lora(*BOTH, use_dora=True)),
        "added_and_trained": (tokens(53), lora("v_proj", trainable_token_indices=[3, 52, 50])),
        "fewer": (tokens(45), lora("v_proj", modules_to_save=BOTH)),
        "pissa": lora("q_proj", init_lora_weights="pissa"),
        "layer_replication": lora("q_proj", layer_replication=[[0, 2], [1, 2]]),
        "IA3": IA3Config(target_modules=["k_proj"], feedforward_modules=[]),
    },
    "gemma": {
        "on_embedding": lora("embed_tokens"),
        "dora": lora("embed_tokens", use_dora=True),
        "added_and_trained": (tokens(53), lora("v_proj", trainable_token_indices=[3, 52, 50])),
    },
    "gpt2": {
        "conv1d": lora("c_attn", "c_proj", r=3, fan_in_fan_out=True),
        "dora": lora("c_attn", "c_proj", fan_in_fan_out=True, use_dora=True),
    },
    "bert": {
        "classifier": lora("query", task_type="SEQ_CLS", bias="all"),
        "biased": lora("dense", layers_to_transform=[1], lora_bias=True, bias="lora_only"),
        "dora": lora("value", "dense", "word_embeddings", use_dora=True, bias="all"),
        "more_labels": (labels(7), lora("query", task_type="SEQ_CLS")),
        "fewer_labels": (labels(1), lora("query", task_type="SEQ_CLS")),
    },
}


class Wrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.wrapped = model

    def forward(self, input_ids):
        return self.wrapped(input_ids=input_ids).logits


def reshaped(model, change):
    model = copy.deepcopy(model)
    if change:
        change(model)
    return model


out, ids = Path(sys.argv[1]), torch.tensor([[3, 9, 27, 31, 4], [8, 8, 1, 40, 2]])
added_ids = torch.tensor([[3, 50, 27, 52, 4], [51, 8, 1, 40, 52]])
torch.manual_seed(0)
np.savez(out / "inputs.npz", input_ids=ids)
np.savez(out / "added_inputs.npz", input_ids=added_ids)
with torch.no_grad():
    for name, make in MODELS.items():
        model = make().eval()
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.1)
        # From this config, PEFT sees that an adapter has resized the vocabulary.
        model.config.save_pretrained(out / name)
        model.name_or_path = model.config.name_or_path = str(out / name)
        program = torch.export.export(Wrapper(model), (ids,))
        torch.export.save(program, out / f"{name}.exported.pt2")
        torch.export.save(program.run_decompositions(), out / f"{name}.decomposed.pt2")
        expected = {"plain": model(input_ids=ids).logits}
        for adapter, config in ADAPTERS[name].items():
            change, config = config if isinstance(config, tuple) else (None, config)
            adapted = get_peft_model(reshaped(model, change), config)
            for weight in adapted.parameters():
                if weight.requires_grad:
                    weight.add_(torch.randn_like(weight), alpha=0.1)
            adapted.save_pretrained(folder := out / f"{name}-{adapter}")
            loaded = PeftModel.from_pretrained(reshaped(model, change), folder).eval()
            expected[adapter] = loaded(input_ids=added_ids if "added" in adapter else ids).logits
        np.savez(out / f"{name}.expected.npz", **expected)
