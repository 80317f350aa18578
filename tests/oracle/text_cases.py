"""Run by a Python that has both PyTorch and pyinterp: from text to answer, with saved settings.

Tiny models are exported once. Each seed then saves other settings with them, or with an adapter,
and the answers must be those of transformers or sentence-transformers, or a refusal by name.
"""

import contextlib
import io
import json
import random
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from peft import LoraConfig, get_peft_model
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import pyinterp
from pyinterp.cli import main

LENGTH, SPECIAL = 48, ["<s>", "<u>", "<a>", "<e>"]
WORDS = ["<unk>", ".", ",", "'", "n't", "yes", "no", *(f"w{i}" for i in range(53)), *SPECIAL]
SIZES = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.4, "max_position_embeddings": LENGTH}
TURNS = (
    "{% for m in messages %}<u> {{ m.name }} {{ m.reasoning_content }} {{ m.content }}"
    "{% if 'tool_calls' in m %} w9{% endif %} {{ eos_token }} {% endfor %}"
)
TEMPLATES = [
    TURNS + "{% if add_generation_prompt %}<a>{% endif %}",
    "{{ bos_token }} {{ tone | default('w1') }} {{ user_token }}\r\n" + TURNS + "w2 <a>",
    "{% set x = 'w3' %}{% generation %}{% set x = 'w4' %}{% endgeneration %}{{ x }} " + TURNS,
]
SETTINGS = {
    "repetition_penalty": [1.3, 0.8],
    "suppress_tokens": [list(range(10, 40))],
    "begin_suppress_tokens": [list(range(50))],
    "bad_words_ids": [[[a, b] for a in range(64) for b in range(0, 64, 2)] + [[5], [63]]],
    "no_repeat_ngram_size": [1, 2, 3],
    "min_new_tokens": [6],
    "min_length": [20],
    "max_new_tokens": [5],
    "forced_eos_token_id": [9],
    "forced_bos_token_id": [8],
    "eos_token_id": [list(range(30, 45))],
    "length_penalty": [2.0],
    "chat_format": ["chatml"],
}
REFUSED = {"num_beams": 3, "sequence_bias": [[[7], 9.0]], "guidance_scale": 2.0}


def tokenizer(chance, words=WORDS, frames=("$A", "<s> $A", "<s> $A <e>"), **options):
    backend = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(SPECIAL)
    if chance.random() < 0.5:
        backend.normalizer = normalizers.Lowercase()
    if chance.random() < 0.3:
        backend.enable_truncation(3)
    single = chance.choice(frames)
    frame = [(name, words.index(name)) for name in SPECIAL]
    backend.post_processor = processors.TemplateProcessing(single, single + " $B:1 <a>:1", frame)
    options = {
        "clean_up_tokenization_spaces": chance.random() < 0.5,
        "truncation_side": chance.choice(["left", "right"]),
        "extra_special_tokens": {"user_token": "<u>"},
    } | options
    named = {"bos_token": "<s>", "eos_token": "<e>", "pad_token": "<unk>"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **named, **options)


def text(chance, longest=6):
    words = chance.choices([*WORDS[1:12], "W1", "W2", "what"], k=chance.randint(1, longest))
    return " ".join(words)


def export(source, folder):
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        code = main(["export", str(source), str(folder)])
    return errors.getvalue() if code else None


def exported(source):
    folder = source.with_name(source.name + "-exported")
    assert (error := export(source, folder)) is None, error
    return folder


def close(ours, theirs):
    np.testing.assert_allclose(np.asarray(ours), theirs, atol=1e-4, rtol=0)


def refusal(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except ValueError as error:
        return str(error)
    raise AssertionError(f"{function} did not raise")


def check_generation(scratch):
    config = hf.LlamaConfig(eos_token_id=None, bos_token_id=None, **SIZES)
    hf.LlamaForCausalLM(config).save_pretrained(scratch / "base")
    tokenizer(random.Random(0), chat_template=TEMPLATES[0]).save_pretrained(scratch / "base")
    base = exported(scratch / "base")
    for seed in range(60):
        chance, folder = random.Random(seed), scratch / str(seed)
        model = hf.AutoModelForCausalLM.from_pretrained(scratch / "base")
        if has_adapter := chance.random() < 0.5:
            model = get_peft_model(model, LoraConfig(init_lora_weights=False))
            model.save_pretrained(folder)
        else:
            shutil.copytree(base, folder, ignore=shutil.ignore_patterns("*.jinja"))
        template = chance.choice(TEMPLATES)
        template = chance.choice([template, {"default": template, "tool_use": "w7"}])
        words = WORDS[:7] + chance.sample(WORDS[7:60], 53) + SPECIAL
        own = tokenizer(chance, words, chat_template=template)
        own.save_pretrained(folder, save_jinja_files=chance.random() < 0.5)
        saved = {name: chance.choice(SETTINGS[name]) for name in chance.sample([*SETTINGS], 3)}
        refused = chance.choice([*REFUSED]) if chance.random() < 0.1 else None
        saved |= {refused: REFUSED[refused]} if refused else {}
        (folder / "generation_config.json").write_text(json.dumps(saved))

        loaded = pyinterp.load_model(base if has_adapter else folder)
        with pyinterp.Tenant(loaded, adapter=folder if has_adapter else None) as tenant:
            if refused:
                assert refused in refusal(tenant.generate, "w1")
                continue
            for _ in range(3):
                compare_generation(chance, tenant, model, folder, saved)


def compare_generation(chance, tenant, model, folder, saved):
    theirs, options = hf.AutoTokenizer.from_pretrained(folder), {}
    if is_chat := chance.random() < 0.6:
        extras = [{}, {"tool_calls": None}, {"reasoning": "w1 w2"}, {"name": "w8"}]
        roles = chance.choice([["user"], ["user", "assistant"]])
        prompt = [{"role": r, "content": text(chance), **chance.choice(extras)} for r in roles]
        variables, continues = chance.choice([{}, {"tone": "w6"}]), chance.random() < 0.3
        options = {"chat_template_kwargs": variables, "continue_final_message": continues}
        ids = theirs.apply_chat_template(
            prompt,
            add_generation_prompt=not continues,
            continue_final_message=continues,
            **variables,
        )["input_ids"]
    else:
        ids = theirs(prompt := text(chance))["input_ids"]
    count = None if "max_new_tokens" in saved else 12
    settings = hf.GenerationConfig.from_pretrained(folder)
    settings.eos_token_id = [*(settings.eos_token_id or []), theirs.eos_token_id]
    settings.max_new_tokens = settings.max_new_tokens or count
    output = model.generate(input_ids=torch.tensor([ids]), generation_config=settings)
    expected = output[0, len(ids) :].tolist()

    generation = tenant.generate(prompt, max_new_tokens=count, **options)
    pieces = list(generation)
    case = (folder, prompt, options, [*saved], pieces, expected)
    assert (generation.prompt_tokens, [p.token for p in pieces]) == (len(ids), expected), case
    if is_chat and not continues:
        said = expected[:-1] if expected[-1] in settings.eos_token_id else expected
        assert "".join(p.text for p in pieces) == theirs.decode(said, skip_special_tokens=True), (
            case
        )


def encoder_source(chance, kind, folder, **options):
    sizes = SIZES | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0} | options
    kind(kind.config_class(**sizes)).save_pretrained(folder)
    is_bert = kind.config_class is hf.BertConfig
    names = ["input_ids", "attention_mask", *["token_type_ids"] * is_bert]
    template = "{% for m in messages %}<u> {{ m.role[0] }} {{ m.content }} <e> {% endfor %}w1 <a>"
    own = tokenizer(chance, model_input_names=names, chat_template=None if is_bert else template)
    own.model_max_length = chance.choice([21, 32])
    own.save_pretrained(folder)
    return str(folder)


def check_embedding(scratch):
    modes = ["mean", "cls", ("max", "weightedmean"), "lasttoken"]
    for seed, mode in enumerate(modes):
        chance, source = random.Random(seed), scratch / f"source{seed}"
        kind = hf.Qwen3Model if mode == "lasttoken" else hf.BertModel
        plain = SentenceTransformer(encoder_source(chance, kind, scratch / f"plain{seed}"))
        pooling = Pooling(16, mode, include_prompt=seed % 2 == 1)
        SentenceTransformer(
            modules=[plain[0], pooling, *[Normalize()] * chance.randrange(2)],
            prompts={"query": "w1 w2 ", "document": chance.choice(["", "w3 "]), "other": "w4 "},
            default_prompt_name=chance.choice([None, "other"]),
        ).save(str(source))
        model = pyinterp.load_model(exported(source))
        texts = [text(chance, longest) for longest in (3, 8, 60, 900)] + [" " * 5000 + "w1 w2"]
        whole = SentenceTransformer(str(source))
        with pyinterp.Tenant(model) as tenant:
            compare_embedding(tenant, whole, texts)

        adapter = scratch / f"adapter{seed}"
        targets = ["q_proj"] if mode == "lasttoken" else ["query"]
        whole.add_adapter(LoraConfig(target_modules=targets, init_lora_weights=False))
        whole.prompts, whole.default_prompt_name = {"query": "w5 ", "document": "w6 w7 "}, "query"
        whole.max_seq_length = 15
        whole.save(str(adapter))
        with pyinterp.Tenant(model, adapter=adapter) as tenant:
            compare_embedding(tenant, whole, texts)
        Pooling(16, "mean_sqrt_len_tokens").save(str(adapter / "1_Pooling"))
        assert "mean_sqrt_len_tokens" in refusal(embed_once, model, adapter)


def embed_once(model, adapter):
    with pyinterp.Tenant(model, adapter=adapter) as tenant:
        tenant.embed("w1")


def compare_embedding(tenant, whole, texts):
    close(tenant.embed(texts), whole.encode(texts))
    close(tenant.embed(texts, prompt_name="query"), whole.encode_query(texts))
    close(tenant.embed(texts, prompt_name="document"), whole.encode_document(texts))
    normalizes = isinstance(whole[-1], Normalize)
    short = whole.encode(texts, truncate_dim=5, normalize_embeddings=normalizes)
    close(tenant.embed(texts, dimensions=5), short)


def check_reranking(scratch):
    bert = hf.BertForSequenceClassification
    old = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    cases = [(bert, {}, None), (bert, old, None), (bert, {}, torch.nn.Tanh())]
    for seed, (kind, config, activation) in enumerate([*cases, (hf.Qwen3ForCausalLM, {}, None)]):
        chance, source = random.Random(seed), scratch / f"plain{seed}"
        whole = CrossEncoder(encoder_source(chance, kind, source, num_labels=1, **config))
        if activation or kind is not bert:
            options = {"prompts": {"judge": "w1 "}, "default_prompt_name": "judge"}
            whole = CrossEncoder(str(source), activation_fn=activation, **options)
            whole.save(str(source := scratch / f"source{seed}"))
        with pyinterp.Tenant(pyinterp.load_model(exported(source))) as tenant:
            for longest in (4, 20, 40, 400):
                query = text(chance, longest)
                documents = [text(chance, most) for most in (3, 10, 20, 40, 400, 900)] + [query]
                close(
                    tenant.rerank(query, documents), whole.predict([(query, d) for d in documents])
                )


def check_a_real_reranker(scratch):
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "How many people live in Berlin?"
    documents = ["Berlin has 3.7 million inhabitants.", "", "Ünï 日本語 " * 200]
    assert export(name, scratch) is None
    with pyinterp.Tenant(pyinterp.load_model(scratch)) as tenant:
        expected = CrossEncoder(name).predict([(query, each) for each in documents])
        close(tenant.rerank(query, documents), expected)


def check_classifying(scratch):
    problems = {hf.BertForSequenceClassification: "multi_label_classification"}
    for seed, (kind, problem) in enumerate(
        (problems | {hf.Qwen3ForSequenceClassification: None}).items()
    ):
        chance, labels = random.Random(seed), dict(enumerate("abc"))
        source = scratch / str(seed)
        encoder_source(chance, kind, source, id2label=labels, problem_type=problem, pad_token_id=60)
        texts = [text(chance, longest) for longest in (2, 8, 80)]
        answers = hf.pipeline("text-classification", str(source))(
            texts, top_k=None, truncation=True
        )
        expected = [[e["score"] for e in sorted(a, key=lambda e: e["label"])] for a in answers]
        with pyinterp.Tenant(pyinterp.load_model(exported(source))) as tenant:
            close([[*each.values()] for each in tenant.classify(texts)], expected)
            assert [*tenant.classify(texts[0])] == [*labels.values()]


def check_refusals_of_export(scratch):
    whole = SentenceTransformer(encoder_source(random.Random(0), hf.BertModel, scratch / "plain"))
    whole.save(str(source := scratch / "source"))
    for file, name, value in [
        ("sentence_bert_config.json", "query_length", 8),
        ("config_sentence_transformers.json", "model_type", "SparseEncoder"),
    ]:
        (source / file).write_text(
            json.dumps(json.loads((source / file).read_text()) | {name: value})
        )
        assert name in export(source, scratch / "out")


if __name__ == "__main__":
    hf.logging.set_verbosity_error()
    warnings.simplefilter("ignore", UserWarning)
    hf.logging.disable_progress_bar()
    for name in sys.argv[2:] or [name for name in globals() if name.startswith("check_")]:
        print(name, flush=True)
        torch.manual_seed(0)
        globals()[name](Path(sys.argv[1], name))
