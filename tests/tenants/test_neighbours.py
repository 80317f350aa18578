"""Each model and tenant file imports the modules beside it, and nobody else's."""

import sys
import weakref

import pytest

import pyinterp
from pyinterp import tensor

MODEL = """
import pyinterp
{imports}
def load(): return layers.Scale(layers.K)
def forward(scale, x):
    from layers import K
    return (x * K + scale.by).neg()
"""
LAYERS = """
from parts.numbers import K
class Scale:
    def __init__(self, by): self.by = by
"""


@pytest.fixture
def folder(write):
    def folder(name, k, imports="import layers"):
        write(f"{name}/layers.py", LAYERS)
        write(f"{name}/parts/numbers.py", f"K = {k}")
        return write(f"{name}/model.py", MODEL.format(imports=imports))

    return folder


def answer(tenant):
    return -tenant.run(x=tensor(10))["output"].item()


@pytest.mark.parametrize(
    "imports", ["import layers", "import importlib; layers = importlib.import_module('layers')"]
)
def test_two_models_with_modules_of_one_name_keep_their_own(start, folder, imports):
    models = [pyinterp.load_model(folder(name, k, imports)) for name, k in (("a", 2), ("b", 3))]
    assert [answer(start(model)) for model in models] == [22, 33]
    assert "layers" not in sys.modules


def test_a_tenant_and_its_model_keep_their_own(start, folder, write):
    folder("tenant", 100)
    file = """
    import pyinterp
    @pyinterp.override("aten::neg")
    def neg(base, x):
        import layers
        return base(x + layers.K)
    """
    assert answer(start(pyinterp.load_model(folder("a", 2)), write("tenant/f.py", file))) == 122


def test_a_tenant_beside_its_model_shares_its_modules_within_that_tenant(start, folder, write):
    model = pyinterp.load_model(folder("a", 2))
    changed = start(model, write("a/f.py", "import layers\nlayers.K = 5"))
    assert (answer(changed), answer(start(model))) == (52, 22)


def test_a_folder_of_data_does_not_hide_a_module(start, write):
    write("json/notes.txt", "")
    model = "import json\nload = dict\ndef forward(w, x): return x * json.loads('-2')"
    assert answer(start(model)) == 20


def test_dropping_a_model_frees_its_modules(start, folder):
    model = pyinterp.load_model(folder("a", 2))
    before = set(sys.modules)
    owned = weakref.ref(type(model.weights))
    with pyinterp._tenants.tenant.Tenant(model) as tenant:
        assert answer(tenant) == 22
    del model, tenant
    assert {name.partition(".")[2] for name in before - set(sys.modules)} >= {"layers", "parts"}
    pyinterp._tenants.model.gc.collect()
    assert owned() is None
