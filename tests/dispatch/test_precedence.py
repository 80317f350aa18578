import itertools
import json
from pathlib import Path

import pyinterp
from pyinterp.library import Library

TABLES = Path(__file__).with_name("conformance") / "dispatch_tables.jsonl"


def sources():
    table = pyinterp.dispatch_table("demo::f")
    return {key: entry.source for key, entry in table.items() if entry.source != "fallback"}


def test_every_table_is_pytorchs(blue):
    # Another interpreter's kernels on the same name must change nothing.
    blue.exec("""
        lib = Library("demo", "DEF")
        lib.define("f(Tensor x) -> Tensor")
        for key in ("CPU", "Autograd", "CompositeImplicitAutograd"):
            lib.impl("f", abs, key)
    """)
    rows = [json.loads(line) for line in TABLES.read_text().splitlines()]
    assert len(rows) == 512
    for row in rows:
        with Library("demo", "DEF") as lib:
            lib.define("f(Tensor x) -> Tensor")
            for key in row["registered"]:
                lib.impl("f", abs, key)
            assert sources() == row["table"], row["registered"]


def test_order_of_registration_and_removal_does_not_matter(library):
    library("demo", "DEF").define("f(Tensor x) -> Tensor")
    keys = ["CPU", "Autograd", "CompositeImplicitAutograd", "CompositeExplicitAutograd"]
    tables = {}
    for adding, removing in itertools.product(itertools.permutations(keys), repeat=2):
        live = {}
        for key in adding + removing:
            if key in live:
                live.pop(key)._destroy()
            else:
                live[key] = Library("demo", "IMPL")
                live[key].impl("f", abs, key)
            assert tables.setdefault(frozenset(live), sources()) == sources()
    assert len(tables) == 16
