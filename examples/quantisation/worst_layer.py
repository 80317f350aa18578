"""Find the layers that int8 hurts most, by running each alone in int8, in a tenant of its own.

pyinterp export sentence-transformers/all-MiniLM-L6-v2 minilm
python worst_layer.py minilm ../minilm/input.json
"""

import argparse
import json
from pathlib import Path

import pyinterp

FILE = Path(__file__).with_name("int8_layer.py")


def error_with_int8(model, inputs, expected, where):
    """The norm of the change in the outputs, relative to theirs."""
    with pyinterp.Tenant(model, file=FILE, params={"where": where}) as tenant:
        outputs = tenant.run(**inputs)
    change = sum((outputs[name] - value).square().sum().item() for name, value in expected.items())
    return (change / sum(value.square().sum().item() for value in expected.values())) ** 0.5


def report(model, inputs, count):
    layers = [
        m.path for m in model.program.modules if m.type.endswith(("Linear", "Conv1D", "Conv2d"))
    ]
    with pyinterp.Tenant(model) as plain:
        expected = plain.run(**inputs)
    errors = {path: error_with_int8(model, inputs, expected, path) for path in layers}
    ranked = sorted(errors, key=errors.get, reverse=True)
    for path in ranked[:count]:
        print(f"{errors[path]:.2e}  {path}")
    print(f"{error_with_int8(model, inputs, expected, ranked):.2e}  all {len(ranked)} layers")
    if rest := ranked[count:]:
        print(f"{error_with_int8(model, inputs, expected, rest):.2e}  all but those above")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a .pt2 file, or a folder from `pyinterp export`")
    parser.add_argument("input", type=Path, help="a JSON object of named inputs")
    parser.add_argument("--count", type=int, default=5, help="how many layers to list")
    args = parser.parse_args(argv)
    model = pyinterp.load_model(args.model)
    if model.program is None:
        parser.error("only an exported model lists its layers")
    document = json.loads(args.input.read_bytes())
    inputs = {
        name: pyinterp.tensor(document[name], dtype=spec.dtype)
        for name, spec in model.inputs.items()
    }
    report(model, inputs, args.count)


if __name__ == "__main__":
    main()
