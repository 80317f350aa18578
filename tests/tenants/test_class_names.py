"""A class name in `override_module` either fires or gets a warning."""

import pytest
from programs.archives import Graph

import pyinterp

MODEL = """
import pyinterp
load = dict
@pyinterp.module_scope("fc", "tests.nn.Linear")
def forward(weights, x): return x.neg()
"""
FILE = """
import sys, warnings
sys.warned = []
warnings.showwarning = lambda message, *rest: sys.warned.append(str(message))
pyinterp.override_module(type={name!r}, func=lambda base, *inputs, **named: pyinterp.zeros(1))
"""


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(
    ("name", "fires"),
    [("Linear", True), ("tests.nn.Linear", True), ("nn.Linear", False), ("other.Linear", False)],
)
def test_a_class_name_fires_or_warns(start, tmp_path, exported, name, fires):
    graph = Graph()
    x = graph.input("x", 1)
    with graph.module("fc", "nn.Linear"):
        x = graph.call("neg", x)
    model = pyinterp.load_model(graph.save(tmp_path, x)) if exported else MODEL
    tenant = start(model, FILE.format(name=name))
    assert tenant.run(x=pyinterp.ones(1))["output"].item() == (0 if fires else -1)
    warned = tenant.interpreter.eval("__import__('sys').warned")
    assert ["did you mean 'Linear'?" in message for message in warned] == ([] if fires else [True])
