"""What test_state_machine.py runs in each interpreter."""

import pyinterp
from pyinterp.library import Library, fallthrough_kernel

libraries = {}
tensors = {"CPU": pyinterp.ones(1), "Meta": pyinterp.ones(1, device="meta")}


def add(entry):
    scope = "process" if entry["owner"] == "base" else "interpreter"
    lib = libraries[entry["number"]] = Library(
        "machine" if entry["op"] else "_", "FRAGMENT", scope=scope
    )
    result = entry["number"] if entry["does"] == "answer" else NotImplemented
    kernel = fallthrough_kernel if entry["does"] == "fallthrough" else lambda *args: result
    if entry["key"] is None:
        lib.define(f"{entry['op']}(Tensor x) -> int")
    elif entry["op"]:
        lib.impl(entry["op"], kernel, entry["key"], allow_override=True)
    else:
        lib.fallback(kernel, entry["key"])


def remove(number):
    libraries.pop(number)._destroy()


def call(name, backend, generic):
    try:
        with pyinterp.include_keys(*["TESTING_ONLY_GenericMode"] * generic):
            return getattr(pyinterp.ops.machine, name)(tensors[backend])
    except AttributeError:
        return "undefined"
    except NotImplementedError:
        return "missing"


def observe(calls):
    return [call(*each) for each in calls]
