"""The operators that PyTorch's quantisers leave in a graph, and models that they have quantised."""

import re
from pathlib import Path

import numpy as np
import pytest

import pyinterp

from . import ask, compare, raises, row
from .test_programs import NEW, both_forms, exported

# PyTorch defines these operators when their modules are imported.
MODULES = "['torch.ao.quantization.fx._decomposed', 'torchao.quantization.quant_primitives']"
SETUP = (
    f"[__import__(name) for name in {MODULES} if torch.__name__ == 'torch']; "
    "qd, ao = torch.ops.quantized_decomposed, torch.ops.torchao; "
)
INT8, UINT8 = "-128, 127, torch.int8", "0, 255, torch.uint8"
BYTES = "i8(3, 4, 8, low=-128, high=128)"


def scales(*shape):
    return f"f32({', '.join(map(str, shape))}, low=0.01, high=0.02)"


def rows(*sources):
    return [SETUP + source for source in sources]


test_integer_products = compare(
    "aten._int_mm(i8(19, 70, low=-128, high=128), i8(70, 33, low=-128, high=128))",
    "aten._int_mm(i8(70, 19).t(), i8(33, 70).t())",
    "aten._int_mm(i8(0, 4), i8(4, 3))",
    "aten._weight_int8pack_mm(f32(5, 64), i8(20, 64), f32(20)) / 100",
    row("aten._weight_int8pack_mm(bf16(5, 64), i8(20, 64), bf16(20)) / 100", tol=2e-2),
    raises("aten._int_mm(i8(2, 3), i8(4, 5))", match="cannot multiply"),
    raises("aten._int_mm(f32(2, 3), i8(3, 5))", match="int8"),
)

test_quantize = compare(
    rows(
        f"qd.quantize_per_tensor(f32(5, 300), 0.01, 3, {INT8})",
        f"qd.quantize_per_tensor(f32(7, 5).t(), 0.02, 128, {UINT8})",
        f"qd.quantize_per_tensor(T([0.5, 1.5, 2.5, -0.5, inf, -inf]), 1.0, 1, {INT8})",
        "qd.quantize_per_tensor(bf16(9), 1e-4, 0, -32768, 32767, torch.int16)",
        "qd.quantize_per_tensor(f32(9), 1e-8, 0, -2**31, 2**31 - 1, torch.int32)",
        f"qd.quantize_per_tensor.tensor(f32(9), T([0.01]), T([3]), {INT8})",
        "qd.quantize_per_tensor.tensor2(f32(9), T([0.1]), T([3]), T([-8]), T([7]), torch.int8)",
        f"qd.quantize_per_channel(f32(3, 4, 8), {scales(4)}, i64(4), 1, {INT8})",
        f"qd.quantize_per_token(f32(3, 4, 8), {scales(3, 4, 1)}, i64(3, 4, 1), {INT8})",
        f"qd.quantize_per_channel_group(f32(3, 8), {scales(3, 2)}, i64(3, 2), {INT8}, 4)",
        f"ao.quantize_affine(f32(3, 4, 8), [1, 1, 8], {scales(3, 4, 1)}, i8(3, 4, 1), torch.int8)",
        f"ao.quantize_affine(f32(4, 6), [2, 3], {scales(2, 2)}, i32(2, 2), torch.int8, -8, 7)",
    ),
    raises(
        SETUP + "qd.quantize_per_tensor(f32(2), 1.0, 0, 0, 255, torch.int8)",
        "fit in",
        error=RuntimeError,
    ),
)

test_dequantize = compare(
    rows(
        f"qd.dequantize_per_tensor({BYTES}, 0.01, 3, {INT8})",
        f"qd.dequantize_per_tensor(u8(7, 5).t(), 0.5, 128, {UINT8}, out_dtype=torch.float16)",
        f"qd.dequantize_per_tensor.tensor({BYTES}, T([0.01]), T([3]), {INT8})",
        f"qd.dequantize_per_tensor.tensor2({BYTES}, T([0.1]), T([3]), T([-8]), T([7]), torch.int8)",
        f"qd.dequantize_per_channel({BYTES}, {scales(8)}, i64(8), 2, {INT8})",
        f"qd.dequantize_per_channel({BYTES}, {scales(3)}, None, 0, {INT8})",
        f"qd.dequantize_per_token({BYTES}, {scales(3, 4, 1)}, i64(3, 4, 1), {INT8}, torch.float32)",
        f"qd.dequantize_per_channel_group(i8(3, 8), {scales(6)}, None, {INT8}, 4, torch.float32)",
        f"ao.dequantize_affine({BYTES}, [3, 1, 4], {scales(4, 2)}, i32(4, 2), torch.int8)",
    ),
)

test_choose = compare(
    rows(
        *(
            f"qd.{op}.tensor({x}, {limits.replace('torch', '1e-7, torch')})"
            for op in ("choose_qparams", "choose_qparams_symmetric")
            for x in ("f32(5, 30)", "f32(9, low=1)", "f32(3) * 0")
            for limits in (INT8, UINT8)
        ),
        "qd.choose_qparams_per_token(f32(3, 4, 8), torch.int8)",
        "qd.choose_qparams_per_token_asymmetric(f32(3, 4, 8), torch.int8)",
        *(
            f"ao.choose_qparams_affine(f32(4, 6), '{mapping}', {block}, torch.int8, keepdim={keep})"
            for mapping in ("SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR", "ASYMMETRIC")
            for block, keep in (([1, 6], True), ([1, 6], False), ([2, 3], False))
        ),
    ),
    tol=1e-6,
)


def test_the_schemas_are_pytorchs():
    ours = {}
    for namespace in ("quantized_decomposed", "torchao"):
        space = getattr(pyinterp.ops, namespace)
        for name in dir(space):
            packet = getattr(space, name)
            for overload in packet.overloads() if hasattr(packet, "overloads") else ():
                ours[f"{namespace}.{name}.{overload}"] = str(getattr(packet, overload)._schema)
    assert len(ours) == 20
    assert ask(SETUP + "[" + ", ".join(f"str(torch.ops.{op}._schema)" for op in ours) + "]") == [
        *ours.values()
    ]


@pytest.fixture(scope="module")
def folder():
    return exported(NEW, Path(__file__).with_name("export_quantized.py"))


# A quantised activation that lies between two integers may round either way, which moves an output
# by about a step. Most outputs have no such activation behind them.
def assert_same_but_for_steps(actual, expected):
    errors = np.abs(np.asarray(actual) - expected) / np.abs(expected).max()
    assert errors.max() < 0.02
    assert np.mean(errors < 1e-5) > 0.9


@both_forms
@pytest.mark.parametrize(
    ("name", "int8_products"),
    [("pt2e_static", 3), ("pt2e_dynamic", 3), ("torchao_weight_only", 2), ("torchao_dynamic", 0)],
)
def test_a_quantised_model_gives_pytorchs_result(folder, name, int8_products, form):
    program, sample = (
        pyinterp.load_program(folder / f"{name}.{form}"),
        np.load(folder / f"{name}.npz"),
    )
    with pyinterp.Interpreter() as tenant:
        assert_same_but_for_steps(tenant.call(program, sample["x"]), sample["y"])
    with pyinterp.profile() as profile:
        program(sample["x"])
    calls = {found.operator: found.calls for found in profile.rows(by="operator")}
    converted = [op for op in calls if re.match(r"fused (\.{3}|dequantize\w*|to|_to_copy)\+", op)]
    assert sum(calls[op] for op in converted) == int8_products
    assert "quantized_decomposed::dequantize_per_channel" not in calls
    assert calls.get("aten::_int_mm", 0) == (2 if name == "torchao_dynamic" else 0)


@both_forms
def test_a_tenant_that_overrides_dequantisation_sees_it(folder, form):
    program = pyinterp.load_program(folder / f"pt2e_static.{form}")
    sample = np.load(folder / "pt2e_static.npz")
    with pyinterp.Interpreter() as tenant:
        tenant.exec(
            "import pyinterp\n"
            "op = 'quantized_decomposed::dequantize_per_channel'\n"
            "seen = pyinterp.override(op, lambda base, *args: base(*args))"
        )
        assert_same_but_for_steps(tenant.call(program, sample["x"]), sample["y"])
        assert tenant.eval("pyinterp.registrations()[0].calls") == 3


def test_a_model_that_is_still_wrapped_is_told_how_to_unwrap(folder):
    with pytest.raises((NotImplementedError, ValueError), match="unwrap_tensor_subclass"):
        pyinterp.load_program(folder / "wrapped.pt2")
