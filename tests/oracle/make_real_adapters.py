"""Saves adapters for SmolLM2 and MiniLM with PEFT, and what PEFT computes with each."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from peft import LoraConfig, get_peft_model

SMOLLM2, MINILM = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "Each tenant has its own adapter, and they all share one model."


def smollm2(model, ids):
    inputs = {"input_ids": ids, "cache_position": torch.arange(ids.shape[1])}
    return inputs, model(input_ids=ids).logits[:, -1:]


def minilm(model, ids):
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return inputs, torch.nn.functional.normalize(model(**inputs).last_hidden_state.mean(1))


def save(name, repository, auto, run, configs):
    model = auto.from_pretrained(repository, dtype=torch.float32).eval()
    ids = transformers.AutoTokenizer.from_pretrained(repository)(
        TEXT, return_tensors="pt"
    ).input_ids
    inputs, plain = run(model, ids)
    expected = {"plain": plain}
    for adapter, config in configs.items():
        adapted = get_peft_model(model, config).eval()
        # PEFT starts B at zero, where training would have moved it.
        for key, weight in adapted.named_parameters():
            if "lora_B" in key:
                weight.normal_(std=0.02)
        adapted.save_pretrained(OUT / f"{name}-{adapter}")
        expected[adapter] = run(adapted, ids)[1]
        model = adapted.unload()
    np.savez(OUT / f"{name}.inputs.npz", **inputs)
    np.savez(OUT / f"{name}.expected.npz", **expected)


OUT = Path(sys.argv[1])
torch.manual_seed(0)
with torch.no_grad():
    causal = {
        "qv": LoraConfig(
            r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"
        ),
        "all": LoraConfig(r=4, target_modules="all-linear", use_rslora=True, task_type="CAUSAL_LM"),
    }
    save("smollm2", SMOLLM2, transformers.AutoModelForCausalLM, smollm2, causal)
    encoder = {
        "qv": LoraConfig(r=8, lora_alpha=32, target_modules=["query", "value"]),
        "all": LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
    }
    save("minilm", MINILM, transformers.AutoModel, minilm, encoder)
