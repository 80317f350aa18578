"""Run by test_lent_tensors.py, in the Python that has both PyTorch and pyinterp."""

import warnings

import numpy as np
import torch

import pyinterp

DTYPES = [torch.bool, torch.int64, torch.bfloat16, torch.float16, torch.float32, torch.complex64]
TENSORS = [torch.ones(2, 3, dtype=dtype) for dtype in DTYPES]
TENSORS += [torch.nn.Parameter(torch.ones(2, 3)), torch.randn(4, 2)[1:].T]


def assert_shares(ours, theirs):
    assert type(ours) is pyinterp.Tensor
    assert (ours.data_ptr(), ours.stride()) == (theirs.data_ptr(), theirs.stride())
    assert ours.tolist() == theirs.tolist()
    assert torch.from_dlpack(ours).dtype == theirs.dtype


def lent_to_an_interpreter(tenant):
    for tensor in TENSORS:
        assert_shares(tenant.call(lambda given: given["x"][0], {"x": [tensor]}), tensor)


def lent_to_a_program(tenant):
    for tensor in TENSORS:
        program = pyinterp.trace_program(lambda x: x.detach(), pyinterp.as_tensor(tensor))
        assert_shares(program(tensor), tensor)


def lent_by_a_hosted_kernel(tenant):
    with pyinterp.library.Library("lent", "DEF", scope="process") as library:
        library.define("pick(Tensor index) -> Tensor")
        library.impl("pick", lambda index: TENSORS[index.item()], "CPU")
        for index, tensor in enumerate(TENSORS):
            assert_shares(tenant.call(pyinterp.ops.lent.pick, pyinterp.tensor(index)), tensor)


def conjugates_are_resolved(tenant):
    conjugate = torch.tensor([1 + 2j]).conj()
    assert tenant.call(lambda z, y: (z.item(), y.item()), conjugate, conjugate.imag) == (1 - 2j, -2)


def pytorch_gets_no_frozen_memory(tenant):
    frozen = pyinterp.ones(1).freeze()
    torch.from_dlpack(frozen).add_(1)
    with warnings.catch_warnings(action="ignore"):  # that the memory is read-only
        torch.from_numpy(frozen.numpy()).add_(1)
        torch.frombuffer(frozen, dtype=torch.float32).add_(1)
    torch.from_numpy(np.from_dlpack(frozen)).add_(1)

    @torch.library.custom_op("lent::halved", mutates_args=())
    def halved(weight: torch.Tensor) -> torch.Tensor:
        return weight.div_(2).clone()

    pyinterp.host_torch()
    assert tenant.call(pyinterp.ops.lent.halved, frozen).item() == 0.5
    assert frozen.item() == 1


REPORT_ADDRESS = """
import pyinterp
pyinterp.override("aten::neg")(lambda base, x: pyinterp.tensor(x.data_ptr()))
"""


def copied_for_a_tenant(_):
    tensor = torch.ones(2, 3, dtype=torch.bfloat16)
    model = pyinterp.load_model(pyinterp.trace_program(lambda x: -x, pyinterp.as_tensor(tensor)))
    with pyinterp.Tenant(model) as tenant:
        tenant.interpreter.exec(REPORT_ADDRESS)
        (address,) = tenant.run(x=tensor).values()
    assert address.item() != tensor.data_ptr()


with pyinterp.Interpreter() as interpreter:
    for check in (
        lent_to_an_interpreter,
        lent_to_a_program,
        lent_by_a_hosted_kernel,
        copied_for_a_tenant,
        conjugates_are_resolved,
        pytorch_gets_no_frozen_memory,
    ):
        check(interpreter)
