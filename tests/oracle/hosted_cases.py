"""Run by test_hosting.py, in the Python that has both PyTorch and pyinterp. Prints what passed."""

import tempfile
from pathlib import Path

import torch

import pyinterp
from pyinterp import ops


@torch.library.custom_op("theirs::shift", mutates_args=())
def shift(x: torch.Tensor, by: float = 1.0) -> torch.Tensor:
    return x + by


@shift.register_fake
def _(x, by=1.0):
    return torch.empty_like(x)


library = torch.library.Library("theirs", "FRAGMENT")
for schema, kernel in {
    "address(Tensor x) -> int": lambda x: x.data_ptr(),
    "bump_(Tensor(a!) x) -> Tensor(a!)": lambda x: x.add_(1),
    "lift_(Tensor(a!) x) -> Tensor(a!)": lambda x: x.unsqueeze_(0),
    "tail(Tensor(a) x) -> Tensor(a)": lambda x: x[1:],
    "kinds(ScalarType a, Device b, MemoryFormat c) -> str": lambda *args: str(args),
}.items():
    library.impl(library.define(schema), kernel, "CompositeExplicitAutograd")

built_in = set(pyinterp._C.operator_names())
hosted = pyinterp.host_torch()
x = pyinterp.tensor([[2.0, 1.0], [1.0, 3.0]])


def raises(text, function, *args):
    try:
        function(*args)
    except RuntimeError as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error with {text!r}")


def it_adds_all_that_is_missing_and_nothing_else():
    theirs = {name for name in torch._C._dispatch_get_all_op_names() if "prim::" not in name}
    theirs.remove("static_runtime::clamp_nan_to_num")  # Two of its arguments have one name.
    assert not built_in & set(hosted)
    for name in theirs - built_in - set(hosted):
        packet, _, overload = name.partition(".")
        raises("", torch._C._dispatch_find_schema_or_throw, packet, overload)
    assert pyinterp.host_torch() == []


def results_are_pytorchs():
    assert {"aten::linalg_qr", "aten::linalg_matrix_exp", "aten::linalg_multi_dot"} <= set(hosted)
    theirs = torch.tensor(x.tolist())
    assert [each.tolist() for each in ops.aten.linalg_qr(x.t())] == [
        each.tolist() for each in torch.linalg.qr(theirs.t())
    ]
    assert ops.aten.linalg_multi_dot([x, x, x]).tolist() == (theirs @ theirs @ theirs).tolist()
    assert ops.aten.linalg_matrix_exp(x.to("meta")).shape == (2, 2)
    assert "torch.float16" in ops.theirs.kinds(pyinterp.float16, "cpu", pyinterp.channels_last)


def writable_tensors_are_not_copied():
    assert ops.theirs.address(x[1]) == x[1].data_ptr()
    y = pyinterp.zeros(3)
    assert ops.theirs.bump_(y) is y and y.tolist() == [1, 1, 1]
    assert ops.theirs.tail(y[1:]).data_ptr() == y[2:].data_ptr()


def frozen_tensors_stay_frozen():
    frozen = pyinterp.zeros(3).freeze()
    raises("frozen", ops.theirs.bump_, frozen)
    assert ops.theirs.tail(frozen).is_frozen


def a_change_of_shape_in_place_is_refused():
    raises("cannot change the shape", ops.theirs.lift_, pyinterp.zeros(3))


def random_numbers_follow_the_callers_seed():
    def draw(seed):
        pyinterp.manual_seed(seed)
        return ops.aten.poisson(pyinterp.full((8,), 50.0)).tolist()

    before = torch.get_rng_state()
    assert "aten::poisson" in hosted and draw(1) == draw(1) != draw(2)
    assert torch.equal(torch.get_rng_state(), before)


def tenants_run_and_override_them_in_an_exported_model():
    class Model(torch.nn.Module):
        def forward(self, x):
            return shift(torch.linalg.matrix_exp(x), 2.0)

    example = torch.tensor(x.tolist())
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(torch.export.export(Model(), (example,)), Path(folder, "model.pt2"))
        program = pyinterp.load_program(Path(folder, "model.pt2"))
    with pyinterp.Interpreter() as blue, pyinterp.Interpreter() as green:
        blue.exec('import pyinterp; pyinterp.override("theirs::shift", lambda b, *a: -b(*a))')
        assert green.call(program, x).tolist() == Model()(example).tolist()
        assert blue.call(program, x).tolist() == (-Model()(example)).tolist()
        raises("main interpreter", blue.exec, "pyinterp.host_torch()")


for case in (
    it_adds_all_that_is_missing_and_nothing_else,
    results_are_pytorchs,
    writable_tensors_are_not_copied,
    frozen_tensors_stay_frozen,
    a_change_of_shape_in_place_is_refused,
    random_numbers_follow_the_callers_seed,
    tenants_run_and_override_them_in_an_exported_model,
):
    case()
    print(case.__name__, flush=True)
