"""Law 6 on SmolLM2: eight kinds of tenant get the same logits together as each does alone."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import pyinterp

from .folders import exported_folder

CPP_NORM = Path(__file__).parents[2] / "examples" / "rms_norm" / "cpp_norm.py"
STEERING = "pyinterp.after('aten::linear', lambda y, *_: y + 0.25, where='*.12.mlp.down_proj')"
LINEAR = (
    "pyinterp.override('aten::linear', lambda base, *args: base(*args) * 0.99, where='*.o_proj')"
)


def write_adapter(folder):
    draw = np.random.default_rng(0).standard_normal
    factors = {
        f"base_model.model.model.layers.{layer}.self_attn.q_proj.{name}.weight": draw(shape, "f")
        / 30
        for layer in range(30)
        for name, shape in [("lora_A", (8, 576)), ("lora_B", (576, 8))]
    }
    save_file(factors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder


def test_batching_changes_no_bit_of_the_logits(tmp_path, monkeypatch):
    monkeypatch.setenv("PYINTERP_EXTENSIONS_DIR", str(tmp_path))
    model = pyinterp.load_model(exported_folder("smollm2"))
    adapter = write_adapter(tmp_path)

    def file(name, source):
        (tmp_path / name).write_text(f"import pyinterp\n{source}")
        return tmp_path / name

    kinds = [
        {},
        {"adapter": adapter},
        {"adapter": adapter, "precision": "int8"},
        {"precision": "int8"},
        {"weights": {"model.norm.weight": model.program.weights["model.norm.weight"] * 1.5}},
        {"file": file("steering.py", STEERING)},
        {"file": file("linear.py", LINEAR)},
        {"file": CPP_NORM},
    ]

    def logits(index):
        seen, prompt = [], list(range(1000, 1002 + 5 * index))
        list(tenants[index]._generate(prompt, max_new_tokens=4, on_logits=seen.append))
        return [each.numpy().tobytes() for each in seen]

    with ExitStack() as stack, ThreadPoolExecutor(len(kinds)) as pool:
        tenants = [stack.enter_context(pyinterp.Tenant(model, **kind)) for kind in kinds]
        order = list(range(len(kinds)))
        alone = [logits(index) for index in order]
        assert list(model._scheduler.batch_sizes) == [1]
        for seed in range(3):
            random.Random(seed).shuffle(order)
            same = [a == alone[i] for i, a in zip(order, pool.map(logits, order), strict=True)]
            assert same == [True] * len(kinds), order
    assert max(model._scheduler.batch_sizes) > 2
