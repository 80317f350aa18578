"""Editors and documentation tools read signatures, although typing is imported lazily."""

import inspect

import pyinterp
import pyinterp.nn.functional
import pyinterp.testing
import pyinterp.utils.cpp_extension

MODULES = [
    pyinterp,
    pyinterp.library,
    pyinterp.nn.functional,
    pyinterp.recipes,
    pyinterp.testing,
    pyinterp.utils.cpp_extension,
]


def members(owner):
    names = {*dir(owner), *getattr(owner, "__all__", ())}
    return [getattr(owner, name) for name in names if not name.startswith("_")]


def test_every_public_function_and_method_has_a_readable_signature():
    found = [member for module in MODULES for member in members(module)]
    classes = [member for member in found if inspect.isclass(member)]
    found += [method for cls in classes for method in (cls.__init__, *members(cls))]
    functions = [function for function in found if inspect.isfunction(function)]
    assert len(functions) > 150
    unreadable = []
    for function in functions:
        try:
            inspect.signature(function)
        except NameError:
            unreadable.append(f"{function.__module__}.{function.__qualname__}")
    assert unreadable == []
