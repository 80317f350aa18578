"""Tenant.rerank and Tenant.classify. tests/oracle/text_cases.py has sentence-transformers' side."""

import numpy as np
import pytest
from programs.archives import close

from pyinterp.text.errors import ArgumentError, ContextError

from .folders import END, classifier_folder, expected_class_logits

RAW = {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}


def logit(query, document):
    return expected_class_logits([*query, END, *document], 1)[0]


def test_scores_keep_the_documents_order_and_their_text(start, tmp_path):
    documents = ["a", "<end>", "", "bcdefg"]
    expected = np.array([logit(b"<end>", document.encode()) for document in documents])
    close(start(classifier_folder(tmp_path / "raw", 1, **RAW)).rerank("<end>", documents), expected)
    scores = start(classifier_folder(tmp_path / "usual", 1)).rerank("<end>", documents)
    close(scores, 1 / (1 + np.exp(-expected)))


def test_the_longer_of_a_pair_is_cut_first(start, tmp_path):
    tenant = start(classifier_folder(tmp_path, 1, **RAW))
    close(tenant.rerank("q" * 3, ["d" * 5_000_000])[0], logit(b"q" * 3, b"d" * 12))
    close(tenant.rerank("q" * 40, ["d" * 30])[0], logit(b"q" * 8, b"d" * 7))
    with pytest.raises(ContextError):
        tenant.rerank("q" * 8, ["d" * 8], truncate=False)


def test_each_tenant_reranks_with_its_own_overrides(start, tmp_path):
    source = "pyinterp.override('aten::embedding')(lambda base, *a: -base(*a))"
    negated = start(classifier_folder(tmp_path / "model", 1, **RAW), source)
    close(negated.rerank("q", ["d"])[0], -logit(b"q", b"d"))
    close(start(negated.model).rerank("q", ["d"])[0], logit(b"q", b"d"))


def test_classes_have_the_models_names(start, tmp_path):
    tenant = start(classifier_folder(tmp_path, 2, id2label={"0": "no", "1": "yes"}))
    weights = np.exp(expected_class_logits(b"ab", 2))
    expected = pytest.approx(dict(zip(["no", "yes"], weights / weights.sum(), strict=True)), 1e-4)
    assert tenant.classify("ab") == expected and tenant.classify(["c", "ab"])[1] == expected
    with pytest.raises(ArgumentError, match="a reranker has one label, and this model has 2"):
        tenant.rerank("q", ["d"])


def test_wrong_arguments_are_named(start, tmp_path, plain):
    tenant = start(classifier_folder(tmp_path, 1))
    for arguments, name in [
        ((1, ["d"]), "query"),
        (("q", "d"), "documents"),
        (("q", [1]), "documents"),
    ]:
        with pytest.raises(ArgumentError) as caught:
            tenant.rerank(*arguments)
        assert caught.value.parameter == name
    with pytest.raises(ValueError, match=r"cannot rerank.*cross-encoder"):
        plain.rerank("q", ["d"])
