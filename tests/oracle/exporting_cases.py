"""Run by a Python that has both PyTorch and pyinterp: from_torch, and export of tiny models."""

import contextlib
import io
import os
import resource
import signal
import sys
from collections import namedtuple
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers as hf
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn
from torchao.quantization import Int8WeightOnlyConfig, quantize_
from torchao.utils import unwrap_tensor_subclass

import pyinterp
from pyinterp.cli import main

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {"vocab_size": 40, "intermediate_size": 32, **SMALL}


def close(ours, theirs):
    np.testing.assert_allclose(np.asarray(ours), theirs.detach().numpy(), atol=1e-5)


def refusal(kind, function, *args):
    try:
        function(*args)
    except kind as error:
        return str(error)
    raise AssertionError(f"{function} did not raise")


def check_from_torch(_):
    Scores = namedtuple("Scores", "raw best")

    class Scorer(nn.Linear):
        def forward(self, x, *, by):
            raw = super().forward(x) * by
            return Scores(raw, raw.amax(1))

    module, x, by = Scorer(3, 4), torch.randn(5, 3), torch.tensor(2.0)
    dynamic = {"x": {0: torch.export.Dim.DYNAMIC}, "by": None}
    program = pyinterp.from_torch(module, (torch.randn(2, 3),), {"by": by}, dynamic)
    expected = module(x, by=by)
    module.weight.data.zero_()
    assert [port.name for port in program.outputs] == ["raw", "best"]
    with pyinterp.Interpreter() as tenant:
        close(tenant.call(program, x, by=by)[1], expected.best)
    assert "from_torch takes a module" in refusal(TypeError, pyinterp.load_program, module)


def check_what_saving_would_refuse_or_lose(_):
    class Largest(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turn", torch.tensor([1 + 2j]).conj())
            self.again = nn.Parameter(torch.tensor([3 - 1j]).conj())

        def forward(self, x):
            return (x * self.turn * self.again).imag.topk(2)

    module, x = Largest(), torch.randn(5)
    for ours, theirs in zip(pyinterp.from_torch(module, (x,))(x), module(x), strict=True):
        close(ours, theirs)
    refusal(NotImplementedError, torch.export.save, torch.export.export(module, (x,)), io.BytesIO())


def check_torchao(_):
    module, x = nn.Sequential(nn.Linear(32, 8)), torch.randn(2, 32)
    quantize_(module, Int8WeightOnlyConfig())
    message = refusal(NotImplementedError, pyinterp.from_torch, module, (x,))
    assert "unwrap_tensor_subclass" in message
    expected = module(x)
    exported = torch.export.export(unwrap_tensor_subclass(module), (x,))
    close(pyinterp.load_program(exported)(x), expected)


def save(model, source):
    model.save_pretrained(source)
    if model.main_input_name == "input_ids":
        words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(40)}, unk_token="w0"))
        words.pre_tokenizer = pre_tokenizers.Whitespace()
        hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(source)
    return source


def export(model, scratch, *options, code=0):
    return export_saved(save(model, scratch / "source"), scratch, *options, code=code)


def export_saved(source, scratch, *options, code=0, says="Checking it against PyTorch"):
    folder = scratch / "deep" / "folder"
    with contextlib.redirect_stderr(io.StringIO()) as progress:
        assert main(["export", str(source), str(folder), *options]) == code, progress.getvalue()
    assert says in progress.getvalue(), progress.getvalue()
    assert [path.name for path in folder.parent.iterdir()] == ([] if code else ["folder"])
    return folder


def check_a_sliding_window(scratch):
    config = hf.MistralConfig(num_key_value_heads=1, sliding_window=4, eos_token_id=None, **TEXT)
    config.initializer_range = 0.5
    model = hf.MistralForCausalLM(config).eval()
    folder = export(model, scratch, "--max-length", "1024")
    expected = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=12, do_sample=False)
    with pyinterp.Tenant(pyinterp.load_model(folder)) as tenant:
        tokens = [piece.token for piece in tenant.generate("w5 w6 w7", max_new_tokens=12)]
    assert tokens == expected[0, 3:].tolist()

    assert not any("cache" in name for name in pyinterp.load_weights(folder))


def check_a_narrow_checkpoint_stays_so_and_computes_in_float32(scratch):
    experts = {"num_local_experts": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
    model = hf.MixtralForCausalLM(hf.MixtralConfig(initializer_range=0.5, **experts, **TEXT))
    folder = export(model.bfloat16(), scratch, "--max-length", "16")
    stored = pyinterp.load_weights(folder)
    assert [name for name in stored if stored[name].dtype != pyinterp.bfloat16] == [
        "model.rotary_emb.inv_freq",
        "model.rotary_emb.original_inv_freq",
    ]
    assert "lm_head.weight" not in stored
    ids = torch.tensor([[5, 6, 7]])
    wide = hf.AutoModelForCausalLM.from_pretrained(scratch / "source", dtype=torch.float32)
    instance = pyinterp.load_model(folder).program.instantiate()
    close(instance(ids.numpy(), np.arange(3)), wide(ids).logits[:, -1:])


def check_a_folder_in_int4_gives_the_bits_of_that_precision(scratch):
    config = hf.GPT2Config(vocab_size=40, n_embd=64, n_layer=1, n_head=2, n_positions=16)
    config.initializer_range, config.bos_token_id, config.eos_token_id = 0.5, None, None
    config.tie_word_embeddings = False
    model = hf.GPT2LMHeadModel(config)
    plain = export(model, scratch / "plain")
    stored = export(model, scratch / "stored", "--precision", "int4")
    assert sum(":int4" in name for name in pyinterp.load_weights(stored)) == 5
    inputs = np.array([[5, 6, 7]]), np.arange(3)
    with pyinterp.recipes.precision("int4"):
        expected = pyinterp.load_model(plain).program.instantiate()(*inputs)
    assert pyinterp.load_model(stored).program.instantiate()(*inputs).equal(expected)

    def cut_short(folder, _):
        os.truncate(folder / "model.safetensors", 100)

    with mock.patch("pyinterp.cli.export.quantise_folder", cut_short):
        source, says = scratch / "plain" / "source", "Running it in int4 failed"
        export_saved(source, scratch / "cut", "--precision", "int4", code=2, says=says)


def check_longrope_stays_within_its_first_context(scratch):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 40, **factors}
    config = hf.Phi3Config(
        original_max_position_embeddings=40, rope_parameters=rope, pad_token_id=0, **TEXT
    )
    config.initializer_range, config.eos_token_id = 0.5, None
    model = hf.Phi3ForCausalLM(config).eval()
    source = save(model, scratch / "source")
    export_saved(source, scratch, "--max-length", "41", code=2, says="LongRoPE")
    prompt = list(range(2, 38))
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=4, do_sample=False)
    with pyinterp.Tenant(pyinterp.load_model(export_saved(source, scratch))) as tenant:
        assert [piece.token for piece in tenant.generate(prompt)] == expected[0, 36:].tolist()


def check_dynamic_rope_within_its_context(scratch):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10000.0}
    config = hf.LlamaConfig(max_position_embeddings=32, rope_parameters=rope, **TEXT)
    program = pyinterp.load_model(export(hf.LlamaForCausalLM(config), scratch)).program
    assert program.weights["key_cache_0"].shape[2] == 32


def check_recurrent_layers_are_refused_by_name(scratch):
    kinds = ["conv", "full_attention"]
    config = hf.Lfm2Config(
        num_key_value_heads=2, layer_types=kinds, **TEXT | {"num_hidden_layers": 2}
    )
    source = save(hf.Lfm2ForCausalLM(config), scratch / "source")
    export_saved(source, scratch, code=2, says="layer 0 keeps a LinearAttentionLayer")


def check_a_missing_weight_is_an_error_if_an_output_needs_it(scratch):
    source = save(hf.BertModel(hf.BertConfig(**TEXT), add_pooling_layer=False), scratch / "plain")
    export_saved(source, scratch, code=2, says="the checkpoint lacks pooler.dense.bias")
    whole = SentenceTransformer(str(source))
    whole.tokenizer.pad_token = "w1"
    whole[0].auto_model.pooler = None
    whole.save(str(scratch / "source"))
    export_saved(scratch / "source", scratch)


def check_attention_that_changes_on_long_inputs(scratch):
    sparse = {"block_size": 4, "num_random_blocks": 1, "sep_token_id": 3}  # past 28 tokens
    config = hf.BigBirdConfig(max_position_embeddings=64, initializer_range=0.3, **sparse, **TEXT)
    source = save(hf.BigBirdModel(config), scratch / "source")
    export_saved(source, scratch, code=2, says="on an input of shape [1, 64]")
    export_saved(source, scratch, "--max-length", "28")


def check_text_that_pyinterp_would_read_otherwise(scratch):
    source = save(hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)), scratch / "source")
    with mock.patch("pyinterp.cli._export_check.prompt_tokens", return_value=[7]):
        export_saved(source, scratch, "--max-length", "128", code=2, says="becomes the tokens [7]")


def check_a_downloaded_folder_is_enough(scratch):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(initializer_range=0.5, eos_token_id=None, **TEXT))
    expected = model.generate(torch.tensor([[5, 6]]), max_new_tokens=4, do_sample=False)
    with mock.patch.dict(os.environ, PYINTERP_MODELS_DIR=str(scratch / "cache")):
        loaded = pyinterp.load_model(save(model, scratch / "source"))
    with pyinterp.Tenant(loaded) as tenant:
        pieces = tenant.generate("w5 w6", max_new_tokens=4, temperature=0)
        assert [piece.token for piece in pieces] == expected[0, 2:].tolist()


def check_a_class_from_the_repository_is_not_replaced(scratch):
    model = hf.BertModel(hf.BertConfig(auto_map={"AutoModel": "own.OwnBert"}, **TEXT))
    config = save(model, scratch / "source") / "config.json"
    config.write_text(config.read_text().replace('"BertModel"', '"OwnBert"'))
    export_saved(config.parent, scratch, code=2, says="OwnBert is defined by code")


def check_a_classifier_from_text_to_probabilities(scratch):
    config = hf.BertConfig(max_position_embeddings=32, initializer_range=0.5, num_labels=3, **TEXT)
    source = save(hf.BertForSequenceClassification(config), scratch / "source")
    with mock.patch.dict("pyinterp.text.embedding.ACTIVATIONS", Softmax=np.tanh):
        export_saved(source, scratch, code=2, says="the answer of classify differs")
    export_saved(source, scratch)


def check_a_full_disk(scratch):
    source = save(hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)), scratch / "source")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, before[1]))
    try:
        export_saved(source, scratch, "--max-length", "16", code=2, says="File too large")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def check_a_truncated_embedding_of_the_longest_text(scratch):
    roberta = hf.RobertaModel(hf.RobertaConfig(max_position_embeddings=20, **TEXT))
    whole = SentenceTransformer(str(save(roberta, scratch / "plain")), truncate_dim=8)
    whole.tokenizer.pad_token = "w1"
    whole.save(str(scratch / "source"))
    folder = export_saved(scratch / "source", scratch)
    expected = whole.encode(["w5 " * 18], convert_to_tensor=True)
    with pyinterp.Tenant(pyinterp.load_model(folder)) as tenant:
        close(tenant.embed(["w5 " * 30]), expected)


def check_a_quantised_checkpoint_is_refused_with_the_remedy(scratch):
    source = save(hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)), scratch / "plain")
    settings = hf.TorchAoConfig(Int8WeightOnlyConfig(version=2))
    model = hf.LlamaForCausalLM.from_pretrained(source, quantization_config=settings)
    export_saved(save(model, scratch / "source"), scratch, code=2, says="the precision int8")


def check_other_models(scratch):
    bert = hf.BertForSequenceClassification(hf.BertConfig(**TEXT))
    program = pyinterp.load_model(export(bert, scratch / "bert", "--dtype", "bfloat16")).program
    assert program.weights["classifier.weight"].dtype == pyinterp.bfloat16
    assert all(isinstance(size, str) for size in program.inputs[0].shape)

    speech = {"conv_dim": (8,) * 7, "num_conv_pos_embedding_groups": 2}
    listener = {"decoder_layers": 1, "decoder_attention_heads": 2, "max_source_positions": 10}
    for model in [
        hf.ViTForImageClassification(hf.ViTConfig(image_size=32, intermediate_size=32, **SMALL)),
        hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=40, d_kv=8, d_ff=32, **SMALL)),
        hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**speech, **TEXT)),
        hf.WhisperForConditionalGeneration(hf.WhisperConfig(**listener, **SMALL)),
    ]:
        export(model, scratch / type(model).__name__)


def check_a_wrong_result_or_a_signal_leaves_nothing(scratch):
    model = hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]))
    with pyinterp.override("aten::relu", lambda base, x: base(x) * 2):
        export(model, scratch, code=2)
    with pyinterp.override("aten::relu", lambda base, x: signal.raise_signal(signal.SIGTERM)):
        assert refusal(SystemExit, export, model, scratch) == str(128 + signal.SIGTERM)
    assert list((scratch / "deep").iterdir()) == []


def check_float16(scratch):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT))
    folder = export(model, scratch, "--dtype", "float16", "--max-length", "16")
    with pyinterp.Tenant(pyinterp.load_model(folder)) as tenant:
        assert tenant.model.weights["lm_head.weight"].dtype == pyinterp.float16
        assert len(list(tenant.generate("w5 w6", max_new_tokens=1))) == 1


def check_own_weights_under_a_checkpoints_older_names(scratch):
    config = hf.ViTConfig(image_size=32, intermediate_size=16, **SMALL)
    base, tuned = (hf.ViTForImageClassification(config).eval() for _ in range(2))
    model, image = pyinterp.load_model(export(base, scratch)), torch.randn(1, 3, 32, 32)
    tuned.save_pretrained(scratch / "tuned")
    assert set(pyinterp.load_weights(scratch / "tuned")) - set(model.weights)
    with pyinterp.Tenant(model, weights=scratch / "tuned") as tenant:
        close(tenant.run(pixel_values=image.numpy())["logits"], tuned(image).logits)


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, check in list(globals().items()):
        if name.startswith("check_") and name in (sys.argv[2:] or [name]):
            print(name, flush=True)
            check(Path(sys.argv[1], name))
