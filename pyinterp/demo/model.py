"""A small causal transformer over bytes, with seeded random weights."""

import pyinterp
from pyinterp import Tensor, module_scope
from pyinterp.nn import functional as F

VOCABULARY, CONTEXT, WIDTH, HEADS, LAYERS = 256, 128, 64, 4, 2

INPUTS = {"input_ids": (pyinterp.int64, ["batch", "tokens"])}
OUTPUTS = {"logits": (pyinterp.float32, ["batch", VOCABULARY])}


def load() -> dict[str, Tensor]:
    import numpy as np

    random = np.random.default_rng(0)

    def normal(*shape: int) -> Tensor:
        values = random.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
        return pyinterp.from_dlpack(values)

    weights = {"tokens": normal(VOCABULARY, WIDTH), "positions": normal(CONTEXT, WIDTH)}
    for layer in range(LAYERS):
        for name, rows, columns in (("qkv", 3, 1), ("mix", 1, 1), ("up", 4, 1), ("down", 1, 4)):
            weights[f"{layer}.{name}.weight"] = normal(rows * WIDTH, columns * WIDTH)
            weights[f"{layer}.{name}.bias"] = normal(rows * WIDTH)
    return weights


def forward(weights: dict[str, Tensor], input_ids: Tensor) -> Tensor:
    """The logits of the byte that follows each row."""
    batch, tokens = input_ids.shape
    if not 1 <= tokens <= CONTEXT:
        raise ValueError(f"input_ids has {tokens} tokens; the model takes 1 to {CONTEXT}")

    def linear(name: str, x: Tensor) -> Tensor:
        with module_scope(name.rpartition(".")[2], "Linear"):
            y: Tensor = F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])
        return y

    x = F.embedding(input_ids, weights["tokens"]) + weights["positions"][:tokens]
    for layer in range(LAYERS):
        with module_scope(f"layers.{layer}", "Block"):
            with module_scope("attention", "Attention"):
                qkv = linear(f"{layer}.qkv", F.layer_norm(x, [WIDTH]))
                qkv = qkv.view(batch, tokens, 3, HEADS, WIDTH // HEADS)
                q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
                heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
                mixed = linear(f"{layer}.mix", heads.transpose(1, 2).reshape(batch, tokens, WIDTH))
            x = x + mixed
            with module_scope("mlp", "MLP"):
                wide = F.gelu(linear(f"{layer}.up", F.layer_norm(x, [WIDTH])))
                narrow = linear(f"{layer}.down", wide)
            x = x + narrow
    with module_scope("head", "Linear"):
        logits: Tensor = F.linear(F.layer_norm(x[:, -1], [WIDTH]), weights["tokens"])
    return logits
