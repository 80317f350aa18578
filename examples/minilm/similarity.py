"""Score sentences against a query with MiniLM, in three tenants that share one copy of it."""

import argparse
from contextlib import ExitStack
from pathlib import Path

import model
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import pyinterp

HERE = Path(__file__).absolute().parent
TENANTS = {"plain": None, "tanh": HERE / "tanh_gelu.py", "int8": HERE / "int8_addmm.py"}
TEXTS = [
    "How do I bake bread at home?",
    "Knead the dough, let it rise, then put it in a hot oven.",
    "The bakery on the corner opens at six.",
    "Each interpreter has a lock of its own.",
]


def tokenise(texts: list[str]) -> dict[str, pyinterp.Tensor]:
    """Tenants cannot import tokenizers, so this runs in the main interpreter."""
    tokenizer = Tokenizer.from_file(hf_hub_download(model.REPOSITORY, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on; transformers installs older ones.
        tokenizer = tokenizer.compile()
    rows = tokenizer.encode_batch(texts)  # The file pads or cuts each to 128 tokens.
    longest = max(sum(row.attention_mask) for row in rows)
    return {
        "input_ids": pyinterp.tensor([row.ids[:longest] for row in rows]),
        "attention_mask": pyinterp.tensor([row.attention_mask[:longest] for row in rows]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", default=TEXTS, help="the query, then the sentences")
    texts = parser.parse_args().texts
    if len(texts) < 2:
        parser.error("give a query and at least one sentence")

    shared, inputs = pyinterp.load_model(HERE / "model.py"), tokenise(texts)
    with ExitStack() as stack:
        tenants = [
            stack.enter_context(pyinterp.Tenant(shared, name, file=file))
            for name, file in TENANTS.items()
        ]
        # The weights are shared, not copied, and the three requests run at the same time.
        futures = [tenant.submit(**inputs) for tenant in tenants]
        embeddings = [future.result()["embeddings"] for future in futures]

    print(f"Similarity to: {texts[0]}\n")
    print("".join(f"{name:>10}" for name in TENANTS))
    scores = [(rows[1:] @ rows[0]).tolist() for rows in embeddings]
    for text, *row in zip(texts[1:], *scores, strict=True):
        print("".join(f"{score:10.5f}" for score in row), "", text)


if __name__ == "__main__":
    main()
