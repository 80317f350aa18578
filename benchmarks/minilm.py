"""MiniLM written in Python (examples/minilm): its speed in a tenant, and what a tenant costs."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

import pyinterp
from benchmarks import _minilm
from benchmarks.harness import Result, best_of, installed, pss_mb, timer

TENANTS = 16


def run() -> Iterator[Result]:
    model = pyinterp.load_model(_minilm.EXAMPLE / "model.py")
    with ExitStack() as stack:
        first = stack.enter_context(_used_tenant(model))  # It pays for the packed weights.
        before = pss_mb()
        for _ in range(TENANTS):
            stack.enter_context(_used_tenant(model))
        each = (pss_mb() - before) / TENANTS
        yield Result("One more idle tenant that has run MiniLM at 16 tokens", each, "MB PSS", 4.5)
        for tokens in (16, 128):
            yield _speed(first, tokens)


def _used_tenant(model: pyinterp.Model) -> pyinterp.Tenant:
    tenant = pyinterp.Tenant(model)
    tenant.interpreter.call("pyinterp:set_num_threads", 1)  # as its peer has
    tenant.run(**_minilm.inputs(16))
    return tenant


def _speed(tenant: pyinterp.Tenant, tokens: int) -> Result:
    case, arrays = f"MiniLM forward in Python, {tokens} tokens", _minilm.inputs(tokens)
    tensors = {name: pyinterp.from_dlpack(array) for name, array in arrays.items()}
    timers = {"ours": timer(lambda: tenant.run(**tensors))}
    if not installed("torch"):
        return Result(case, best_of(timers)["ours"] * 1e3, "ms", note="the target needs PyTorch")

    import torch

    forward = _minilm.on_pytorch()
    theirs = {name: torch.from_numpy(array) for name, array in arrays.items()}
    ours = tenant.run(**tensors)["embeddings"]
    np.testing.assert_allclose(np.from_dlpack(ours), forward(**theirs).numpy(), atol=1e-4)
    best = best_of(timers | {"pytorch": timer(lambda: forward(**theirs))}, rounds=40)
    note = f"{best['ours'] * 1e3:.2f} ms against {best['pytorch'] * 1e3:.2f} ms"
    return Result(case, best["ours"] / best["pytorch"], "x PyTorch", 1.1, pytorch=1, note=note)
