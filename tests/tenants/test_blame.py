"""A handler that changes a dtype or a shape is named when a later operator fails."""

import pytest

import pyinterp
from pyinterp.nn.functional import linear

HANDLERS = {
    "after hook of aten::relu": "pyinterp.after('aten::relu', lambda y, x: y.double())",
    "after hook": "pyinterp.after('aten::relu', lambda y, x: y[:, 1:])",
    "override of aten::relu": "pyinterp.override('aten::relu', lambda base, x: base(x).double())",
    "module override": "pyinterp.override_module('act', lambda base, x: base(x).double())",
}


@pytest.fixture(scope="module")
def model():
    weight, act = pyinterp.ones(4, 4).freeze(), pyinterp.module_scope("act")(pyinterp.relu)
    program = pyinterp.trace_program(lambda x: linear(act(x), weight), pyinterp.ones(1, 4))
    return pyinterp.load_model(program)


@pytest.mark.parametrize("noun", HANDLERS)
def test_the_handler_is_blamed(start, model, noun):
    tenant = start(model, HANDLERS[noun])
    for _ in range(2):
        with pytest.raises(RuntimeError, match=rf"the {noun}.* at \S+\.py:2 returned") as raised:
            tenant.run(x=pyinterp.ones(1, 4))
        assert raised.value.origin == "override"


def test_a_change_that_has_worked_is_blamed_for_nothing(start):
    model = "load = dict\ndef forward(w, x): return x.relu().view(2)"
    tenant = start(model, HANDLERS["override of aten::relu"])
    assert tenant.run(x=pyinterp.ones(2))["output"].dtype is pyinterp.float64
    with pytest.raises(RuntimeError) as raised:
        tenant.run(x=pyinterp.ones(3))
    assert raised.value.origin == "request"
