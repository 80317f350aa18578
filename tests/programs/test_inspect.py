"""`pyinterp inspect`."""

import re

from text.folders import causal_folder

from pyinterp.cli import main

from .archives import Graph, mlp


def test_lists_inputs_outputs_and_operators_inside_composites(tmp_path, capsys):
    graph, output, _ = mlp()
    assert main(["inspect", str(graph.save(tmp_path, scores=output))]) == 0
    text = re.sub(" +", " ", capsys.readouterr().out)
    assert "\nx float32 (n, 3)\n" in text
    assert "\nscores float32" in text
    assert "\naten::linear 1\n" in text
    assert "\naten::addmm 1 only inside aten::linear\n" in text


def test_names_all_missing_operators_and_how_to_supply_one(tmp_path, capsys):
    graph = Graph()
    y = graph.call("no_such", graph.call("torch.ops.demo.first.default", graph.input("x", 3)))
    assert main(["inspect", str(graph.save(tmp_path, y))]) == 1
    text = capsys.readouterr().out
    assert "Missing: demo::first, aten::no_such\n" in text
    assert 'Library("demo", "FRAGMENT")' in text


def test_still_lists_the_nodes_of_a_program_that_fails_on_ones(tmp_path, capsys):
    graph = Graph()
    y = graph.call("index_select", graph.input("x", 1), 0, graph.input("at", 1, dtype="int64"))
    assert main(["inspect", str(graph.save(tmp_path, y))]) == 0
    text = capsys.readouterr().out
    assert "\naten::index_select " in text
    assert "a run on inputs of ones failed" in text


def test_prints_the_code(tmp_path, capsys):
    graph, output, _ = mlp()
    assert main(["inspect", "--code", str(graph.save(tmp_path, output))]) == 0
    assert capsys.readouterr().out.startswith("def forward(x):\n")


def test_a_bad_file_gets_one_line(tmp_path, capsys):
    (tmp_path / "model.pt2").write_text("hello")
    assert main(["inspect", str(tmp_path / "model.pt2")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "not a ZIP file" in line


def test_a_folder_with_state_and_modules(tmp_path, capsys):
    assert main(["inspect", str(causal_folder(tmp_path))]) == 0
    text = capsys.readouterr().out
    assert "4 weights" in text and "1 tensors of state" in text and "failed" not in text
    assert main(["inspect", "--modules", str(tmp_path)]) == 0
    text = re.sub(" +", " ", capsys.readouterr().out)
    assert re.search(r"\nlayer.proj Linear \(\w+\) -> \w+\n", text)
