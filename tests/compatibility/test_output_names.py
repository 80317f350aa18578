"""Release 0.1.0 named a namedtuple's outputs by position, and its clients ask for them so."""

from serve.server import query, serving

MODEL = """
import collections
Pair = collections.namedtuple("Pair", "low high")
def load(): return None
def forward(weights, x): return Pair(x - 1, x + 1)
"""


def test_an_output_may_be_asked_for_by_position(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    with serving(tmp_path / "model.py", "--tenant", "a") as client:

        def ask(name):
            return client.post("/v2/models/a/infer", query(1, 2) | {"outputs": [{"name": name}]})

        for name in ("high", "output_1"):
            (output,) = ask(name).json["outputs"]
            assert (output["name"], output["data"]) == (name, [2, 3])
        assert ask("output_2").status == 400
