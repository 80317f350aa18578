"""Fuzzes the .pt2 reader with atheris: `make fuzz-programs`.

Random bytes almost never pass a ZIP's checksums or JSON's syntax. So an input picks one of our own
archives and a list of edits: to the values of its JSON, to its strings, or to the finished ZIP.
A file must load or raise one of the documented errors, and a loaded program must describe itself
and either run or raise.
"""

import copy
import io
import json
import sys
import tempfile
import zipfile
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[2]
CORPUS = ROOT / "build" / "fuzz" / "programs"
sys.path.append(str(ROOT / "tests"))

with atheris.instrument_imports(include=["pyinterp._program"]):
    import pyinterp._program.loader

from programs import test_translation as graphs  # noqa: E402
from programs.archives import mlp, write  # noqa: E402
from text.folders import causal_folder  # noqa: E402

import pyinterp  # noqa: E402
from pyinterp._program.description import map_leaves  # noqa: E402

JUNK = [None, True, -1, 0, 1, 2, 7, 2**31, 2**63, 2**70, 1.5, float("nan"), "", "@w", "\ud800"]
JUNK += [[], [[1]], {}, {"as_int": 3}, {"as_none": True}, {"as_tensor": {"name": "x"}}]


def seeds():
    graph, output, _ = mlp()
    guard = "max(1, L['d_b'].size()[0] // 2) * L['d_b'].stride()[0] != 5 or L['d_a'].size()[0] > 0"
    found = [graph.entries(output), graphs.branching(), graphs.functionalised()]
    found.append(graphs.two_inputs(guard))
    with tempfile.TemporaryDirectory() as scratch:
        with zipfile.ZipFile(causal_folder(Path(scratch), max_length=8) / "model.pt2") as file:
            files = {name.removeprefix("model/"): file.read(name) for name in file.namelist()}
    found.append({k: json.loads(v) if k.endswith(".json") else v for k, v in files.items()})
    return found


def places(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list):
            yield from places(item)


SEEDS = seeds()


def edit(data, spots):
    parent, key = data.PickValueInList(spots)
    other_parent, other_key = data.PickValueInList(spots)
    try:
        value, other = parent[key], other_parent[other_key]
    except LookupError:  # An earlier edit removed it.
        return
    kind = data.ConsumeIntInRange(0, 4)
    if kind == 0:
        del parent[key]
    elif kind == 1 and not isinstance(other, bytes):
        parent[key] = copy.deepcopy(other)
    elif kind == 2 and isinstance(value, str):
        at, removed = data.ConsumeIntInRange(0, len(value)), data.ConsumeIntInRange(0, 8)
        parent[key] = value[:at] + data.ConsumeUnicode(4) + value[at + removed :]
    elif kind == 2 and isinstance(value, int):
        parent[key] = data.ConsumeInt(1)
    else:
        parent[key] = copy.deepcopy(data.PickValueInList(JUNK))


def archive(data):
    entries = copy.deepcopy(data.PickValueInList(SEEDS))
    spots = list(places(entries))
    for _ in range(data.ConsumeIntInRange(0, 4)):
        edit(data, spots)
    method = data.PickValueInList([zipfile.ZIP_STORED] * 5 + [8, 12, 14, 93])  # all of zipfile's
    content = bytearray(write(io.BytesIO(), entries, compression=method).getvalue())
    if data.ConsumeIntInRange(0, 7) == 7:
        for _ in range(data.ConsumeIntInRange(1, 4)):
            # From the end, where the directory is.
            content[-data.ConsumeIntInRange(1, len(content))] = data.ConsumeUInt(1)
    return io.BytesIO(content)


def run(program):
    examples = {}
    for port in program._part("inputs"):
        shape = [min(size, 8) if isinstance(size, int) else 1 for size in port["example"]]
        examples[port["value"]] = pyinterp.ones(shape, dtype=port["dtype"])
    inputs = map_leaves(lambda leaf: examples.get(leaf, leaf), program._part("parameters"))
    program.instantiate()(**inputs)


def check(raw):
    try:
        program = pyinterp.load_program(archive(atheris.FuzzedDataProvider(raw)))
    except (ValueError, NotImplementedError, MemoryError) as error:
        assert str(error).startswith("the file: "), error
        return
    assert program.code and repr((program, program.inputs, program.modules, program.operators))
    # An edit may ask an operator for gigabytes, which is no fault of the reader.
    if str(2**31) not in program.code:
        try:
            run(program)
        except LookupError, MemoryError, OverflowError, RuntimeError, TypeError, ValueError:
            pass


if __name__ == "__main__":
    CORPUS.mkdir(parents=True, exist_ok=True)
    options = ["-max_total_time=600", "-timeout=20", "-len_control=0", "-max_len=96"]
    options += ["-print_final_stats=1", f"-artifact_prefix={CORPUS}-"]
    atheris.Setup([sys.argv[0], *options, *sys.argv[1:], str(CORPUS)], check)
    atheris.Fuzz()
