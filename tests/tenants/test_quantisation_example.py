"""examples/quantisation, on a model with one layer that int8 must hurt."""

import json
import runpy
from pathlib import Path

from programs.archives import Graph, randn

EXAMPLE = Path(__file__).parents[2] / "examples" / "quantisation" / "worst_layer.py"


def test_it_finds_the_layer_whose_rows_have_outliers(tmp_path, capsys):
    graph, weights = Graph(), [randn(64, 64, seed=seed) / 8 for seed in range(3)]
    # A weight that multiplies zeros changes no answer, but takes up the range of its int8 row.
    weights[0][0], weights[1][:, 0] = 0, 10
    x = graph.input("x", 4, 64)
    for number, weight in enumerate(weights):
        with graph.module(f"layers.{number}", "Linear"):
            x = graph.call("linear", x, graph.weight(f"layers.{number}.weight", weight))
    (tmp_path / "x.json").write_text(json.dumps({"x": randn(4, 64).tolist()}))

    arguments = [str(graph.save(tmp_path, x)), str(tmp_path / "x.json"), "--count=1"]
    runpy.run_path(str(EXAMPLE))["main"](arguments)
    worst, everything, rest = (line.split() for line in capsys.readouterr().out.splitlines())
    assert worst[1] == "layers.1"
    assert 0 < float(rest[0]) < float(everything[0]) / 3
