"""What a tenant is given is read-only or its own."""

from types import SimpleNamespace

import numpy as np
import pytest
from programs.archives import Graph

import pyinterp

from .waiting import replace_interpreter

SCALES = """
given = pyinterp.current_tenant().params["given"]
direction = given[0] if isinstance(given, list) else given.direction
direction *= 2
pyinterp.override("aten::neg")(lambda base, x: x + direction)
"""


def answer(tenant):
    return tenant.run(x=pyinterp.zeros(1))["output"].item()


@pytest.mark.parametrize("make", [pyinterp.ones, np.ones], ids=["tensor", "array"])
@pytest.mark.parametrize(
    "wrap", [lambda x: [x], lambda x: SimpleNamespace(direction=x)], ids=["plain", "pickled"]
)
def test_each_interpreter_has_its_own_tensors(start, make, wrap):
    direction = make(1)
    first, second = (start(file=SCALES, params={"given": wrap(direction)}) for _ in range(2))
    assert (answer(first), answer(second), direction.item()) == (2, 2, 1)
    direction += 100
    replace_interpreter(first)
    assert answer(first) == 2


def test_frozen_tensors_stay_shared_and_one_tensor_stays_one(start):
    frozen, twice = pyinterp.ones(4).freeze(), pyinterp.ones(1)
    file = """
    params = pyinterp.current_tenant().params
    assert params["frozen"].data_ptr() == params["address"]
    assert params["a"].data_ptr() == params["b"][0].data_ptr()
    """
    params = {"frozen": frozen, "address": frozen.data_ptr(), "a": twice, "b": (twice,)}
    assert answer(start(file=file, params=params)) == 0


def test_a_read_only_view_of_memory_that_changes_is_copied(start, tmp_path):
    path = tmp_path / "w.npy"
    np.save(path, np.ones(1, "f"))
    model = f"""
    def load():
        import numpy
        return {{name: numpy.load({str(path)!r}, mmap_mode="r") for name in "ab"}}
    def forward(w, x): return w["a"] + w["b"] + x.neg()
    """
    file = """
    c = pyinterp.current_tenant().params["c"]
    pyinterp.override("aten::neg")(lambda base, x: c)
    """
    mapped = np.load(path, mmap_mode="r")
    tenant = start(model, file, weights={"b": mapped}, params={"c": mapped})
    np.load(path, mmap_mode="r+")[0] = 50
    assert answer(tenant) == 3


def test_each_tenant_has_its_own_copy_of_an_instance(start, tmp_path):
    graph = Graph()
    total = graph.buffer("total", np.zeros(1, "f"))
    path = graph.save(tmp_path, graph.call("add_.Tensor", total, graph.input("x", 1)))
    model = f"""
    import pyinterp
    def load(): return pyinterp.load_program({str(path)!r}).instantiate()
    def forward(count, x): return count(x + 1)
    """
    first = start(model)
    assert [answer(first), answer(first), answer(start(first.model))] == [1, 2, 1]
