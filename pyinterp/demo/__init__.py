"""The files that `pyinterp demo` runs, and that `pyinterp serve` serves when given no model."""

from pathlib import Path

MODEL = Path(__file__).with_name("model.py")
TENANTS = {
    "plain": None,
    "tanh": MODEL.with_name("tanh_gelu.py"),
    "bf16": MODEL.with_name("bf16_addmm.py"),
    "relu": MODEL.with_name("relu_in_one_layer.py"),
}
