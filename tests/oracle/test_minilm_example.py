import importlib
import json
import subprocess
from pathlib import Path

import numpy as np

import pyinterp

from .client import oracle

EXAMPLE = Path(__file__).parents[2] / "examples" / "minilm"
WITH_TRANSFORMERS = """
import json, sys
import numpy as np, torch, transformers
repository, texts, path = json.loads(sys.argv[1])
batch = transformers.AutoTokenizer.from_pretrained(repository)(texts, padding=True, return_tensors="pt")
with torch.no_grad():
    hidden = transformers.AutoModel.from_pretrained(repository)(**batch).last_hidden_state
mask = batch["attention_mask"].unsqueeze(-1)
embeddings = torch.nn.functional.normalize((hidden * mask).sum(1) / mask.sum(1))
np.savez(path, encode=hidden.numpy(), forward=embeddings.numpy())
"""  # noqa: E501


def test_minilm_matches_transformers_from_text_to_embeddings(monkeypatch, tmp_path):
    python = oracle().python
    monkeypatch.syspath_prepend(EXAMPLE)
    similarity = importlib.import_module("similarity")
    job = [similarity.model.REPOSITORY, similarity.TEXTS, str(tmp_path / "expected.npz")]
    subprocess.run([python, "-I", "-c", WITH_TRANSFORMERS, json.dumps(job)], check=True)

    model, inputs = pyinterp.load_model(EXAMPLE / "model.py"), similarity.tokenise(similarity.TEXTS)
    with pyinterp.Tenant(model) as tenant, np.load(job[-1]) as expected:
        results = {
            "encode": similarity.model.encode(model.weights, **inputs),
            "forward": tenant.run(**inputs)["embeddings"],
        }
        for function, got in results.items():
            np.testing.assert_allclose(np.from_dlpack(got), expected[function], rtol=0, atol=1e-4)
