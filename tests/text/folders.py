"""Tiny folders in the format of `pyinterp export`, made without PyTorch.

Their tokenizer has one token for each byte, whose id is the byte, and END.
"""

import json

import numpy as np
from programs.archives import Graph, meta, randn

END, VOCABULARY, WIDTH = 256, 257, 16
TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role not in ['system', 'user', 'assistant'] %}"
    "{{ raise_exception('unknown role ' + message.role) }}{% endif %}"
    "{{ message.role }}: {{ message.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
)


def causal_folder(path, max_length=256, script=None):
    """A model with one layer of attention over a cache, in modules "layer.proj" and "head".

    It says random lower-case letters and never ends. Given `script`, which is bytes or tokens, it
    says script[i] as token i of the context instead, counting the prompt's, and then END.
    """
    graph = Graph()
    ids = graph.input("input_ids", 1, "n", dtype="int64")
    positions = graph.input("cache_position", "n", dtype="int64")
    graph.ranges["n"] = {"min_val": 1, "max_val": max_length}
    weights = causal_weights(max_length, script)
    w = {name: graph.weight(name, array) for name, array in weights.items()}
    cache = graph.buffer("key_cache_0", np.zeros((max_length, WIDTH), np.float32))
    call = graph.call

    with graph.module("embed", "Embedding"):
        x = call("embedding", w["embed.weight"], call("select.int", ids, 0, 0))
    last = call("slice.Tensor", positions, 0, -1)
    with graph.module("layer", "Layer"):
        with graph.module("layer.proj", "Linear"):
            keys = call("linear", x, w["layer.proj.weight"])
        cache = call("index_copy_", cache, 0, positions, keys)
        query = call("slice.Tensor", x, 0, -1)
        future = call("gt.Tensor", call("arange", max_length), last)
        scores = call("masked_fill.Scalar", call("matmul", query, call("t", cache)), future, -1e30)
        hidden = call("add.Tensor", query, call("matmul", call("softmax.int", scores, -1), cache))
    with graph.module("head", "Linear"):
        logits = call("linear", hidden, w["head.weight"])
    logits = call("add.Tensor", logits, call("index_select", w["nudge"], 0, last))
    logits = call("unsqueeze", logits, 0)
    graph.values[logits] = meta([1, 1, VOCABULARY])

    _write_files(path, "generation", max_length)
    graph.save(path, logits=logits)
    (path / "generation_config.json").write_text(json.dumps({"eos_token_id": END}))
    (path / "chat_template.jinja").write_text(TEMPLATE)
    return path


def causal_weights(max_length=256, script=None):
    nudge = np.full((max_length, VOCABULARY), -1000, np.float32)
    if script is None:
        nudge[:, ord("a") : ord("z") + 1] = 0
    else:
        said = [*script[1:], *[END] * max_length][:max_length]
        nudge[np.arange(max_length), said] = 0
    return {
        "embed.weight": randn(VOCABULARY, WIDTH),
        "layer.proj.weight": randn(WIDTH, WIDTH) / 8,
        "head.weight": randn(VOCABULARY, WIDTH, seed=1) / 2,
        "nudge": nudge,
    }


def expected_logits(tokens):
    """What the model with no script gives after `tokens`, computed in NumPy with no cache."""
    w = causal_weights()
    x = w["embed.weight"][list(tokens)]
    keys = x @ w["layer.proj.weight"].T
    scores = keys @ x[-1]
    attention = np.exp(scores - scores.max())
    return w["head.weight"] @ (x[-1] + attention @ keys / attention.sum()) + w["nudge"][0]


def embedding_folder(path, max_length=64):
    """The mean of a text's token vectors, through the module "proj"."""
    graph = Graph()
    ids = graph.input("input_ids", "b", "n", dtype="int64")
    mask = graph.input("attention_mask", "b", "n", dtype="int64")
    graph.ranges["n"]["max_val"] = max_length
    call = graph.call
    x = call("embedding", graph.weight("embed.weight", randn(VOCABULARY, WIDTH)), ids)
    with graph.module("proj", "Linear"):
        x = call("linear", x, graph.weight("proj.weight", randn(WIDTH, WIDTH)))
    mask = call("unsqueeze", mask, -1)
    total = call("sum.dim_IntList", call("mul.Tensor", x, mask), [1])
    mean = call("div.Tensor", total, call("sum.dim_IntList", mask, [1]))
    graph.values[mean] = meta(["b", WIDTH])
    _write_files(path, "embedding", max_length)
    graph.save(path, sentence_embedding=mean)
    return path


def classifier_folder(path, labels, max_length=16, **config):
    """Its logits are the sum of a text's token vectors, and a pair is joined by END."""
    graph = Graph()
    ids = graph.input("input_ids", "b", "n", dtype="int64")
    mask = graph.input("attention_mask", "b", "n", dtype="int64")
    graph.ranges["n"]["max_val"] = max_length
    call = graph.call
    x = call("embedding", graph.weight("embed.weight", randn(VOCABULARY, labels)), ids)
    logits = call("sum.dim_IntList", call("mul.Tensor", x, call("unsqueeze", mask, -1)), [1])
    graph.values[logits] = meta(["b", labels])
    _write_files(path, "other", max_length)
    graph.save(path, logits=logits)
    (path / "config.json").write_text(json.dumps(config))
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    joining = {
        "type": "TemplateProcessing",
        "single": [first],
        "pair": [first, {"SpecialToken": {"id": "<end>", "type_id": 0}}, second],
        "special_tokens": {"<end>": {"id": "<end>", "ids": [END], "tokens": ["<end>"]}},
    }
    tokenizer = json.loads((path / "tokenizer.json").read_text()) | {"post_processor": joining}
    (path / "tokenizer.json").write_text(json.dumps(tokenizer))
    return path


def expected_class_logits(tokens, labels):
    return randn(VOCABULARY, labels)[list(tokens)].sum(0)


def expected_embedding(tokens):
    return (randn(VOCABULARY, WIDTH)[list(tokens)] @ randn(WIDTH, WIDTH).T).mean(0)


def _write_files(path, task, max_length):
    # A byte-level tokenizer spells each unprintable byte as a character from U+0100 on.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable}
    vocabulary |= {chr(256 + index): byte for index, byte in enumerate(others)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    files = {
        "pyinterp.json": {"format": 1, "task": task, "max_length": max_length},
        "tokenizer_config.json": {"eos_token": "<end>"},
        "tokenizer.json": {
            "version": "1.0",
            "added_tokens": [{"id": END, "content": "<end>", "special": True, **flags}],
            "pre_tokenizer": level,
            "decoder": level,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        },
    }
    path.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (path / name).write_text(json.dumps(content))
