"""Each model and tenant file imports the modules beside it, and nobody else's."""

import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import pytest

import pyinterp
from pyinterp import tensor

from .waiting import replace_interpreter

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


def test_a_tenants_sibling_hides_no_installed_module_from_the_model(start, write):
    write("tenant/statistics.py", "K = 100")
    file = """
    import pyinterp, statistics
    pyinterp.override("aten::neg")(lambda base, x: base(x + statistics.K))
    """
    model = """
    load = dict
    def forward(w, x):
        import statistics
        return (x * statistics.median([2])).neg()
    """
    assert answer(start(model, write("tenant/f.py", file))) == 120


def test_an_edit_reaches_no_interpreter_that_replaces_another(start, folder, write):
    write("tenant/early.py", "K = 100")
    write("tenant/late.py", "K = 1000")
    file = """
    import early, pyinterp
    @pyinterp.override("aten::neg")
    def neg(base, x):
        import late
        return base(x + early.K + late.K)
    """
    model, file = pyinterp.load_model(folder("a", 2)), write("tenant/f.py", file)
    write("a/parts/numbers.py", "K = 'not what load() saw'")
    tenant = start(model, file)
    assert answer(tenant) == 1122
    write("tenant/early.py", "K = 30000")
    write("tenant/late.py", "K = 400000")
    replace_interpreter(tenant)
    assert answer(tenant) == 1122
    assert answer(start(model, file)) == 430022


def test_a_sibling_in_utf_16_is_named(write, tmp_path):
    (tmp_path / "wide.py").write_text("K = 1", "utf-16")
    with pytest.raises(SyntaxError, match=r"wide\.py"):
        pyinterp.load_model(write("model.py", "import wide"))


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


SCRIPT = """
import builtins, importlib.resources, importlib.util, os, pkgutil, sys
def k():
    {}
def load(): return k()
def forward(loaded, x): return -x * loaded * k()
"""


@pytest.mark.parametrize(
    "body",
    [
        "return 0 if importlib.util.find_spec('pkg.missing') else 2",
        "return 2 * os.path.isfile(importlib.util.find_spec('n').origin)",
        "return int(pkgutil.get_data('pkg', 'k.txt'))",
        "return int(importlib.resources.read_text('pkg', 'k.txt'))",
        "import n; return sys.modules['n'].K",
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "    with Pool() as pool: return pool.submit(importlib.import_module, 'n').result().K",
        "builtins.added_later = 2\n    try: return added_later\n"
        "    finally: del builtins.added_later",
    ],
    ids=["missing", "origin", "get_data", "resources", "sys.modules", "thread", "builtins"],
)
def test_the_import_system_works_as_in_a_script(start, write, body):
    write("n.py", "K = 2")
    write("pkg/__init__.py", "")
    write("pkg/k.txt", "2")
    before = list(sys.path)
    assert answer(start(SCRIPT.format(body))) == 40
    assert sys.path == before and not {"n", "pkg"} & sys.modules.keys()


def python(code, cwd):
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_child_process_of_load_imports_a_sibling(write, tmp_path):
    write("a/n.py", "def f(): return 7")
    model = """
    import n
    from concurrent.futures import ProcessPoolExecutor
    def load():
        with ProcessPoolExecutor(1) as pool: return pool.submit(n.f).result()
    def forward(w, x): return x
    """
    write("a/model.py", model)
    code = "import pyinterp; print(pyinterp.load_model('a/model.py').weights)"
    assert python(code, tmp_path) == ["7"]


def test_a_pickle_on_disk_loads_whatever_the_order_of_the_models(write, tmp_path):
    model = """
    import pathlib, pickle, n
    class Own: pass
    def load():
        cache = pathlib.Path(__file__).with_name("cache")
        if not cache.exists(): cache.write_bytes(pickle.dumps((n.C(), Own())))
        theirs, own = pickle.loads(cache.read_bytes())
        return theirs.k, type(own) is Own
    def forward(w, x): return x
    """
    for name in "ab":
        write(f"{name}/n.py", f"class C: k = {name!r}")
        write(f"{name}/model.py", model)
    code = """import pyinterp
for model in [pyinterp.load_model(name + '/model.py') for name in {!r}]: print(*model.weights)"""
    assert python(code.format("ab"), tmp_path) == ["a", "True", "b", "True"]
    assert python(code.format("ba"), tmp_path) == ["b", "True", "a", "True"]


def test_a_module_of_the_users_program_keeps_its_name(start, folder, monkeypatch):
    mine = ModuleType("layers")
    monkeypatch.setitem(sys.modules, "layers", mine)
    path = folder("a", 2)
    path.write_text(path.read_text().replace("+ scale.by", "+ 2 * isinstance(scale, layers.Scale)"))
    assert answer(start(pyinterp.load_model(path))) == 22
    assert sys.modules["layers"] is mine


def test_a_models_code_still_imports_its_own_after_load(write):
    package = """
    import pkg.early
    class Lazy:
        def k(self):
            from . import late
            import n, pkg.early as early
            return late.K, n.K, early is pkg.early
    """
    models = []
    for k in (2, 3):
        write(f"{k}/pkg/__init__.py", package)
        for name in ("pkg/early", "pkg/late", "n"):
            write(f"{k}/{name}.py", f"K = {k}")
        text = "from pkg import Lazy as load\ndef forward(w, x): return x"
        models.append(pyinterp.load_model(write(f"{k}/model.py", text)))
    assert [model.weights.k() for model in models] == [(2, 2, True), (3, 3, True)]


def test_a_model_that_is_loading_gives_its_modules_to_no_other(start, folder, write, pipe):
    began, resume = pipe("began"), pipe("resume")
    imports = f"""
import os
if os.path.exists({str(resume)!r}):
    open({str(began)!r}, 'w').close()
    open({str(resume)!r}).close()
import layers"""
    slow = folder("a", 2, imports)
    write("a/only_in_a.py", "")
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(pyinterp.load_model, slow)
        began.read_text()
        try:
            other = start(pyinterp.load_model(folder("b", 3)))
        finally:
            resume.write_text("")
        resume.unlink()
    assert (answer(start(loading.result())), answer(other)) == (22, 33)
    with pytest.raises(ModuleNotFoundError):
        other.interpreter.exec("import only_in_a")


def test_a_cpp_host_binds_two_models_in_one_interpreter(folder):
    check = "\ndef forward(scale, x): return isinstance(scale, layers.Scale), layers.K"
    paths = [folder(name, k) for name, k in (("a", 2), ("b", 3))]
    for path in paths:
        path.write_text(path.read_text() + check)
    a, b = map(pyinterp.load_model, paths)
    with pyinterp.Interpreter() as interpreter:
        interpreter.exec("from pyinterp._tenants.deploy import bind_model")
        interpreter.exec("def run(shared): return bind_model(shared)(0)")
        results = [interpreter.call("run", model._shared()) for model in (a, b, a)]
    assert results == [(True, 2), (True, 3), (True, 2)]


OPTIONAL = """
try:
    from settings import K
except ImportError:
    K = 1
load = dict
def forward(w, x): return (x * K).neg()
"""


@pytest.mark.parametrize("file", ["", "import settings"])
def test_a_model_imports_nothing_from_its_tenants_folder(start, write, file):
    write("tenant/settings.py", "K = 100")
    assert answer(start(OPTIONAL, write("tenant/f.py", file))) == 10


def test_a_tenant_finds_its_own_modules_by_name(start, write):
    write("tenant/plugin.py", "K = 7")
    file = """
    import importlib, pyinterp
    k = importlib.import_module(pyinterp.current_tenant().params["use"]).K
    pyinterp.override("aten::neg")(lambda base, x: base(x + k))
    """
    assert answer(start(file=write("tenant/f.py", file), params={"use": "plugin"})) == 17


def test_beside_its_model_a_new_tenant_sees_edits_of_its_own_modules_only(start, write):
    model = pyinterp.load_model(write("model.py", OPTIONAL))
    write("settings.py", "K = 100")
    file = "import own\npyinterp.override('aten::neg')(lambda base, x: base(x + own.K))"
    for k in (2, 3):
        write("own.py", f"K = {k}")
        assert answer(start(model, file)) == 10 + k


def test_a_model_and_a_tenant_need_their_folders_no_more(start, folder, write, tmp_path):
    write("tenant/late/__init__.py", "from .deep import K")
    write("tenant/late/deep.py", "K = 100")
    (tmp_path / "tenant/late/loop").symlink_to(tmp_path / "tenant/late")
    file = """
    import pyinterp
    @pyinterp.override("aten::neg")
    def neg(base, x):
        import late
        return base(x + late.K)
    """
    model = pyinterp.load_model(folder("a", 2))
    shutil.rmtree(tmp_path / "a")
    tenant = start(model, write("tenant/f.py", file))
    shutil.rmtree(tmp_path / "tenant")
    assert answer(tenant) == 122
    replace_interpreter(tenant)
    assert answer(tenant) == 122
