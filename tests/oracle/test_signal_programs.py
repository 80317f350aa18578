"""Exported audio front ends and the like, which are complex between real inputs and outputs."""

from pathlib import Path

import pytest

import pyinterp

from .test_programs import NEW, both_forms, check, exported, sample

SCRIPT = Path(__file__).with_name("export_signals.py")


@both_forms
@pytest.mark.parametrize("name", ["Spectrogram", "Vocoder", "LongConvolution", "Statistics"])
def test_matches_pytorch(name, form):
    folder = exported(NEW, SCRIPT)
    inputs, expected = sample(folder / f"{name}.npz")
    check(pyinterp.load_program(folder / f"{name}.{form}")(**inputs), expected)
