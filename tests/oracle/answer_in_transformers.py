"""Saves a PEFT adapter for SmolLM2, and the answers of transformers and sentence-transformers."""

import json
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOLLM2, MINILM = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
CHATS = [
    [{"role": "user", "content": "Tell me a story about a lighthouse keeper."}],
    [
        {"role": "system", "content": "You are a poet."},
        {"role": "user", "content": "Écris un vers 🙂"},
        {"role": "assistant", "content": "La mer est calme."},
        {"role": "user", "content": "Again, please."},
    ],
]
TEXTS = ["One model, many tenants.", "", "Où est la gare ? 駅はどこですか", "word " * 200]
MAX_TOKENS = 24


def answer(model, messages):
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    length = inputs["input_ids"].shape[1]
    new = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS)[0, length:]
    return {
        "messages": messages,
        "text": tokenizer.decode(new, skip_special_tokens=True),
        "tokens": [length, len(new)],
        "finish_reason": "stop" if new[-1] == tokenizer.eos_token_id else "length",
    }


def log_likelihood(question, choice):
    """As lm-evaluation-harness asks for the task in clients/use.py."""
    context = f"Question: {question}\nAnswer:"
    ids = torch.tensor(tokenizer(f"{context} {choice}").input_ids)
    logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
    return logprobs[len(tokenizer(context).input_ids) - 1 :].sum().item()


out = Path(sys.argv[1])
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32).eval()
answers = {"max_tokens": MAX_TOKENS, "plain": [answer(model, chat) for chat in CHATS]}
questions = (Path(__file__).with_name("clients") / "rivers.jsonl").read_text("utf-8").splitlines()
answers["log_likelihoods"] = [
    [log_likelihood(row["question"], choice) for choice in row["choices"]]
    for row in map(json.loads, questions)
]

config = LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
model = get_peft_model(model, config).eval()
for name, weight in model.named_parameters():
    if "lora_B" in name:  # PEFT starts it at zero, where the adapter would change nothing.
        weight.data.normal_(std=0.07)
model.save_pretrained(out / "adapter")
answers["tuned"] = [answer(model, chat) for chat in CHATS]

answers["texts"] = TEXTS
answers["embeddings"] = SentenceTransformer(MINILM, device="cpu").encode(TEXTS).tolist()
(out / "answers.json").write_text(json.dumps(answers))
