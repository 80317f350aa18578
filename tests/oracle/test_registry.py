"""The registry as a whole: its schemas and composites are PyTorch's, and rows reach all of it."""

import pyinterp

from . import ask
from .recording import packets, recorded_calls

# PyTorch has since dropped the first, whose schema is that of PyTorch 1.13. The transformers
# library defines the second, and the zoo's mixtures of experts call it.
NOT_IN_PYTORCH = {"prims::arange", "transformers::grouped_mm_fallback"}

# Core ATen's forward operators that are left out, and why.
LEFT_OUT = {
    "aten::resize_": "a tensor's shape never changes",
}

IN_PYTORCH = """
def overload(name):
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
dispatched = set(torch._C._dispatch_get_all_op_names())
"""


def ours():
    return {op.name(): op for packet in packets() for op in packet}


def ask_of_each(expression):
    """The value in PyTorch of an expression in `name`, for each of our operators that it has."""
    names = sorted(set(ours()) - NOT_IN_PYTORCH)
    return dict(
        ask(f"{IN_PYTORCH}{{name: {expression} for name in {names} if name in dispatched}}")
    )


def test_every_schema_is_pytorchs():
    schemas = {name: str(op._schema) for name, op in ours().items() if name not in NOT_IN_PYTORCH}
    assert schemas == ask_of_each("str(overload(name)._schema)")


def test_composites_are_those_of_pytorch():
    key = "CompositeImplicitAutograd"
    theirs = ask_of_each(f"torch._C._dispatch_has_kernel_for_dispatch_key(name, '{key}')")
    differing = {
        name
        for name, op in ours().items()
        if name in theirs and theirs[name] != (pyinterp.dispatch_table(op)["CPU"].source == key)
    }
    assert differing == set()


def test_packets_try_overloads_in_pytorchs_order():
    theirs = ask_of_each("torch._C._jit_get_operation(name.partition('.')[0])[1]")
    misordered = {}
    for packet in packets():
        # A keyword chooses the `out` overloads, wherever they stand.
        names = [op.name().partition(".")[2] for op in packet if op.name() in theirs]
        names = [name for name in names if "out" not in name.lower()]
        expected = [name for name in theirs.get(packet[0].name(), []) if name in names]
        if names != expected:
            misordered[packet[0].name()] = expected
    assert misordered == {}


def test_core_aten_is_covered():
    core = ask(
        f"{IN_PYTORCH}[name for name in sorted(dispatched) if name.startswith('aten::') "
        "and 'backward' not in name and torch.Tag.core in overload(name).tags]"
    )
    assert set(core) - set(ours()) == set(LEFT_OUT)


def test_every_operator_is_reached_by_a_row():
    assert sorted(set(ours()) - set(recorded_calls())) == sorted(NOT_IN_PYTORCH)
