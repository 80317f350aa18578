"""sentence-transformers/all-MiniLM-L6-v2: a six-layer BERT, mean pooling and normalisation.

Apart from load(), and the module_scope that names each linear layer for `where=` and for adapters,
this is PyTorch code with one import changed.
"""

import pyinterp as torch

F = torch.nn.functional

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS, WIDTH, MAX_TOKENS = 6, 12, 384, 512

INPUTS = {
    "input_ids": (torch.int64, ["batch", "tokens"]),
    "attention_mask": (torch.int64, ["batch", "tokens"]),
}
OUTPUTS = {"embeddings": (torch.float32, ["batch", WIDTH])}

type Weights = dict[str, torch.Tensor]


def load() -> Weights:
    """Runs once, in the main interpreter: the place for imports that a tenant cannot make."""
    from huggingface_hub import hf_hub_download

    return torch.load_weights(hf_hub_download(REPOSITORY, "model.safetensors"))


def encode(weights: Weights, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
    """The last hidden state of every token."""
    batch, tokens = input_ids.shape
    if not 1 <= tokens <= MAX_TOKENS:
        raise ValueError(f"input_ids has {tokens} tokens; the model takes 1 to {MAX_TOKENS}")

    def linear(name: str, x: torch.Tensor) -> torch.Tensor:
        with torch.module_scope(name, "Linear"):
            return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return F.layer_norm(x, [WIDTH], scale, shift, 1e-12)

    def heads(name: str, x: torch.Tensor) -> torch.Tensor:
        return linear(name, x).view(batch, tokens, HEADS, WIDTH // HEADS).transpose(1, 2)

    x = F.embedding(input_ids, weights["embeddings.word_embeddings.weight"])
    x = x + weights["embeddings.token_type_embeddings.weight"][0]
    x = norm("embeddings", x + weights["embeddings.position_embeddings.weight"][:tokens])
    visible = attention_mask.ne(0).reshape(batch, 1, 1, tokens)
    for index in range(LAYERS):
        layer = f"encoder.layer.{index}"
        q, k, v = (heads(f"{layer}.attention.self.{part}", x) for part in ("query", "key", "value"))
        mixed = F.scaled_dot_product_attention(q, k, v, visible)
        mixed = mixed.transpose(1, 2).reshape(batch, tokens, WIDTH)
        x = norm(f"{layer}.attention.output", x + linear(f"{layer}.attention.output.dense", mixed))
        wide = F.gelu(linear(f"{layer}.intermediate.dense", x))
        x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", wide))
    return x


def forward(
    weights: Weights, input_ids: torch.Tensor, attention_mask: torch.Tensor
) -> torch.Tensor:
    """A unit vector for each row. Runs in every tenant."""
    hidden = encode(weights, input_ids, attention_mask)
    # The sum points the same way as the mean.
    pooled = (hidden * attention_mask.unsqueeze(-1)).sum(1)
    return pooled / (pooled * pooled).sum(-1, keepdim=True).sqrt().clamp(min=1e-12)
