"""Saves tiny random models, adapters with each of PEFT's options, and what PEFT computes."""

import copy
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from peft import IA3Config, LoraConfig, get_peft_model

SIZES = {"vocab_size": 50, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}
MODELS = {
    "llama": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(**SIZES, intermediate_size=24, tie_word_embeddings=True, use_cache=False)
    ),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(**SIZES, use_cache=False, attn_implementation="eager")
    ),
    "bert": lambda: hf.BertForSequenceClassification(hf.BertConfig(**SIZES, intermediate_size=24)),
}
ADAPTERS = {
    "llama": {
        "patterns": LoraConfig(
            r=2,
            target_modules=["q_proj", "down_proj"],
            rank_pattern={"down_proj": 5, "^model.layers.0.self_attn.q_proj": 3},
            alpha_pattern={r"1\.mlp\.down_proj": 40, "proj": 999},
            use_rslora=True,
        ),
        "head": LoraConfig(r=2, target_modules=["v_proj"], modules_to_save=["lm_head", "norm"]),
        "embedding": LoraConfig(r=2, target_modules=["v_proj"], modules_to_save=["embed_tokens"]),
        "on_head": LoraConfig(r=2, target_modules=["lm_head"]),
        "use_dora": LoraConfig(r=2, target_modules=["q_proj"], use_dora=True),
        "pissa": LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights="pissa"),
        "lora_embedding": LoraConfig(r=2, target_modules=["embed_tokens"]),
        "IA3": IA3Config(target_modules=["k_proj"], feedforward_modules=[]),
    },
    "gpt2": {"conv1d": LoraConfig(r=3, target_modules=["c_attn", "c_proj"], fan_in_fan_out=True)},
    "bert": {
        "classifier": LoraConfig(r=2, target_modules=["query"], task_type="SEQ_CLS", bias="all"),
        "biased": LoraConfig(
            r=2, target_modules=["dense"], layers_to_transform=[1], lora_bias=True, bias="lora_only"
        ),
    },
}


class Wrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.wrapped = model

    def forward(self, input_ids):
        return self.wrapped(input_ids=input_ids).logits


out, ids = Path(sys.argv[1]), torch.tensor([[3, 9, 27, 31, 4], [8, 8, 1, 40, 2]])
torch.manual_seed(0)
np.savez(out / "inputs.npz", input_ids=ids)
with torch.no_grad():
    for name, make in MODELS.items():
        model = make().eval()
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.1)
        program = torch.export.export(Wrapper(model), (ids,))
        torch.export.save(program, out / f"{name}.exported.pt2")
        torch.export.save(program.run_decompositions(), out / f"{name}.decomposed.pt2")
        expected = {"plain": model(input_ids=ids).logits}
        for adapter, config in ADAPTERS[name].items():
            adapted = get_peft_model(copy.deepcopy(model), config).eval()
            for weight in adapted.parameters():
                if weight.requires_grad:
                    weight.add_(torch.randn_like(weight), alpha=0.1)
            adapted.save_pretrained(out / f"{name}-{adapter}")
            expected[adapter] = adapted(input_ids=ids).logits
        np.savez(out / f"{name}.expected.npz", **expected)
