"""Run by PyTorch's Python: what transformers and sentence-transformers give for real models.

It writes references.json, and SmolLM2 as transformers' own convert_and_export_with_cache gives it.
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from sentence_transformers import SentenceTransformer
from transformers.integrations.executorch import convert_and_export_with_cache

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = [{"role": "user", "content": "Comment dit-on « thank you » en japonais ? 😀"}]
TEXTS = ["A cat sat on the mat.", "", "Ünïcödé 日本語", "a long text " * 200]


def greedy(model, tokenizer, prompt, count):
    if isinstance(prompt, str):
        ids = tokenizer(prompt)["input_ids"]
    else:
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]
    output = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    new = output[0, len(ids) :].tolist()
    text = tokenizer.decode(new, skip_special_tokens=True)
    return {"prompt": prompt, "ids": ids, "count": count, "tokens": new, "text": text}


def load(source):
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(source)


def main(folder):
    references = {"distilgpt2": [greedy(*load("distilbert/distilgpt2"), "The sea is", 12)]}
    model, tokenizer = load(SMOLLM2)
    prompts = ["Simply put, gravity is", "def fibonacci(", CHAT]
    references["smollm2"] = [greedy(model, tokenizer, prompt, 12) for prompt in prompts]

    model.generation_config.use_cache = True
    model.generation_config.cache_implementation = "static"
    model.generation_config.cache_config = {"batch_size": 1, "max_cache_len": 32}
    torch.export.save(convert_and_export_with_cache(model), folder / "smollm2.pt2")

    embedder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    references["minilm"] = {"texts": TEXTS, "embeddings": embedder.encode(TEXTS).tolist()}
    (folder / "references.json").write_text(json.dumps(references))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
