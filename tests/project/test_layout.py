"""Each part of the code uses only the parts below it, and no modules import each other."""

import ast
import graphlib
import re
import runpy
from pathlib import Path

import pytest

import pyinterp
from pyinterp import _from_cpp, _public

ROOT = Path(__file__).parents[2]

# From the bottom up. Parts on one floor may use each other.
PYTHON_FLOORS = [
    "_C _host _ops _public _errors _moved _from_cpp",
    "_dispatch",
    "_tensor",
    "library nn _torch_api utils linalg special fft testing overrides types",
    "_interpreters",
    "_program",
    "_from_torch",
    "text",
    "_engine",
    "recipes _tenants demo",
    "serve",
    "_stress",
    "cli __main__",
]
CPP_FLOORS = ["core", "dispatch", "kernels", "graph", "engine", "runtime", "python"]
FLOOR = {part: level for level, parts in enumerate(PYTHON_FLOORS) for part in parts.split()}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in (ROOT / "pyinterp").rglob("*.py")}
del MODULES["pyinterp"]  # It only hands out the names of the others.


def running_nodes(node):
    """All of the tree but the blocks that only a type checker reads."""
    yield node
    skipped = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if skipped else ast.iter_child_nodes(node):
        yield from running_nodes(child)


def home_of(module, name):
    if f"{module}.{name}" in MODULES or name in ("_C", "_host"):
        return f"{module}.{name}"
    if module == "pyinterp" and name in _public.HOMES:
        return f"pyinterp.{_public.HOMES[name]}"
    return module


def imports(name, nodes=running_nodes):
    """Every module that this one imports, or takes a public name from, in functions too."""
    path = MODULES[name]
    package = list(path.relative_to(ROOT).parent.parts)
    found = set()
    for node in nodes(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join(start + ([node.module] if node.module else []))
            found.update(home_of(module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "pyinterp":
            found.add(home_of("pyinterp", node.attr))
    return found - {name}


IMPORTS = {name: imports(name) for name in MODULES}


def own(modules):
    return {name for name in modules if name.startswith("pyinterp.")}


def floor(module):
    return FLOOR[module.split(".")[1]]


def test_no_python_module_imports_from_above():
    upwards = [
        f"{name} imports {used}"
        for name in MODULES
        for used in own(IMPORTS[name])
        if floor(used) > floor(name)
    ]
    assert upwards == []


def test_no_python_modules_form_a_circle_even_for_a_type_checker():
    graphlib.TopologicalSorter({name: own(imports(name, ast.walk)) for name in MODULES}).prepare()


def test_one_part_imports_pytorch():
    users = {name for name, used in IMPORTS.items() if "torch" in {m.split(".")[0] for m in used}}
    assert [name for name in users if not name.startswith("pyinterp._from_torch")] == []


def cpp_sources(folder):
    return [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp")]


@pytest.mark.parametrize("part", CPP_FLOORS)
def test_no_cpp_file_includes_from_above(part):
    above = CPP_FLOORS[CPP_FLOORS.index(part) + 1 :]
    upwards = [
        f"{path.name} includes {folder}/"
        for path in cpp_sources(f"csrc/{part}")
        for folder in re.findall(r'#include "(\w+)/', path.read_text())
        if folder in above
    ]
    assert upwards == []


@pytest.mark.parametrize("part", CPP_FLOORS[: CPP_FLOORS.index("runtime")])
def test_the_lower_floors_name_nothing_of_python_or_numpy(part):
    names = re.compile(r'(?<![\w"])_?Py(?!Torch)[A-Z_]\w+|\b_ts\b|Python\.h|pybind11|numpy/|\bnpy_')
    found = {path.name: names.findall(path.read_text()) for path in cpp_sources(f"csrc/{part}")}
    assert {name: words for name, words in found.items() if words} == {}


def test_cpp_reaches_python_through_one_module():
    text = "".join(path.read_text() for path in cpp_sources("csrc") + cpp_sources("deploy/src"))
    named = set(re.findall(r'"pyinterp\.(_[a-z]\w+)', text))
    assert named - {"_host"} == {"_from_cpp"}
    for name in _from_cpp.HOMES:
        assert getattr(_from_cpp, name) and f'"{name}"' in text


def test_every_public_name_exists():
    assert [name for name in pyinterp.__all__ if not hasattr(pyinterp, name)] == []


def test_the_stub_of_the_package_is_current():
    generated = runpy.run_path(str(ROOT / "tools" / "package_stub.py"))["stub"]()
    assert (ROOT / "pyinterp" / "__init__.pyi").read_text() == generated + "\n", "run `make stubs`"
