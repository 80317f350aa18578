"""llama.cpp as a peer, on the weights of a Llama folder from `pyinterp export`."""

import contextlib
import ctypes
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyinterp
from benchmarks.harness import installed

# What GGUF calls the modules of a layer.
LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def available() -> bool:
    return installed("llama_cpp") and installed("gguf")


def gguf_file(folder: Path, kind: str) -> Path:
    """The model with its matrices in "F32", "BF16", "Q8_0", "Q4_0" or "Q4_K_M". It is written on
    first use."""
    path = folder.with_name(f"{folder.name}.{kind}.gguf")
    if not path.exists():
        unfinished = path.with_suffix(".part")
        if kind.startswith("Q4"):
            _quantise(gguf_file(folder, "BF16"), kind, unfinished)
        else:
            _write_gguf(folder, kind, unfinished)
        unfinished.rename(path)
    return path


def _quantise(source: Path, kind: str, path: Path) -> None:
    """As llama-quantize does, which gives some matrices more bits than others."""
    llama = _library()
    options = llama.llama_model_quantize_default_params()
    options.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot quantise {source}")


def interleave_halves(rows: NDArray[Any], head_dim: int) -> NDArray[Any]:
    """llama.cpp rotates neighbours, where transformers rotates the two halves of a head."""
    return rows.reshape(-1, 2, head_dim // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _add_tokenizer(writer: Any, folder: Path) -> None:
    """SmolLM2's, whose added tokens are all control tokens."""
    from gguf import SpecialVocab, TokenType

    saved = json.loads((folder / "tokenizer.json").read_text())
    ids, added = saved["model"]["vocab"], {each["content"] for each in saved["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL if t in added else TokenType.NORMAL for t in tokens])
    SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _write_gguf(folder: Path, kind: str, path: Path) -> None:
    import gguf

    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama", use_temp_file=True)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    _add_tokenizer(writer, folder)

    names = {"model.embed_tokens": "token_embd", "model.norm": "output_norm"}
    if not config["tie_word_embeddings"]:
        names["lm_head"] = "output"
    for i in range(config["num_hidden_layers"]):
        names |= {f"model.layers.{i}.{ours}": f"blk.{i}.{theirs}" for ours, theirs in LAYER.items()}
    weights = pyinterp.load_program(folder / "model.pt2").weights
    for ours, theirs in names.items():
        array = np.asarray(pyinterp._C.copy_of_weight(weights[f"{ours}.weight"]).float())
        if theirs.endswith(("attn_q", "attn_k")):
            array = interleave_halves(array, config["head_dim"])
        stored = gguf.GGMLQuantizationType[kind if array.ndim == 2 else "F32"]
        writer.add_tensor(f"{theirs}.weight", gguf.quantize(array, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@functools.cache
def _library() -> Any:
    import llama_cpp
    from llama_cpp import _logger

    _logger.set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


class Sequences:
    """Some sequences of tokens, each with its own cache."""

    def __init__(self, context: Any, batch: Any, vocabulary: int, count: int) -> None:
        self._context, self._batch, self._vocabulary = context, batch, vocabulary
        self._lengths = [0] * count

    def append(
        self, tokens: Sequence[Sequence[int]], *, every_row: bool = False
    ) -> list[NDArray[np.float32]]:
        """Adds tokens to each sequence, in one batch. Gives views of each one's last logits, or of
        every token's."""
        llama, batch = _library(), self._batch
        ends: list[int] = []
        batch.n_tokens = 0
        for sequence, added in enumerate(tokens):
            for i, token in enumerate(added, batch.n_tokens):
                batch.token[i], batch.pos[i], batch.logits[i] = token, self._lengths[sequence], 0
                batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
                self._lengths[sequence] += 1
            batch.n_tokens += len(added)
            ends += range(batch.n_tokens - (len(added) if every_row else 1), batch.n_tokens)
        for end in ends:
            batch.logits[end] = 1
        if status := llama.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode gave {status}")
        rows = (llama.llama_get_logits_ith(self._context, end) for end in ends)
        return [np.ctypeslib.as_array(row, (self._vocabulary,)) for row in rows]

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` tokens of each sequence."""
        llama = _library()
        for sequence in range(len(self._lengths)):
            llama.llama_memory_seq_rm(llama.llama_get_memory(self._context), sequence, length, -1)
            self._lengths[sequence] = min(self._lengths[sequence], length)


@contextlib.contextmanager
def sequences(
    path: Path, *, count: int = 1, length: int = 2048, threads: int = 1, flash: bool = False
) -> Iterator[Sequences]:
    """`count` sequences of up to `length` tokens. Whether flash attention is faster depends on the
    CPU and the length, so a fair benchmark tries both."""
    llama = _library()
    with contextlib.ExitStack() as stack:
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        if not model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        stack.callback(llama.llama_model_free, model)
        options = llama.llama_context_default_params()
        options.n_ctx = options.n_batch = count * length
        options.n_seq_max = count
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash)
        context = llama.llama_init_from_model(model, options)
        stack.callback(llama.llama_free, context)
        batch = llama.llama_batch_init(count * length, 0, 1)
        stack.callback(llama.llama_batch_free, batch)
        vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        yield Sequences(context, batch, vocabulary, count)
