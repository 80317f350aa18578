import json
import threading

import pytest

import pyinterp
from pyinterp import module_scope


def counts(profile, by):
    return {(row.operator, row.module): row.calls for row in profile.rows(by)}


def test_eager_calls_are_counted_by_operator_and_module(x):
    x.abs()
    with pyinterp.profile() as profile:
        assert pyinterp.registrations() == [profile]
        x.neg()
        with module_scope("a"), module_scope("b"):
            x.negative()
    x.abs()
    assert pyinterp.registrations() == []
    assert counts(profile, "operator") == {("aten::neg", None): 2, ("aten::negative", None): 1}
    assert counts(profile, "both") == {
        ("aten::neg", None): 1,
        ("aten::neg", "a.b"): 1,
        ("aten::negative", "a.b"): 1,
    }
    both = {(row.operator, row.module): row for row in profile.rows("both")}
    outer, inner = both["aten::negative", "a.b"], both["aten::neg", "a.b"]
    assert outer.seconds == pytest.approx(outer.self_seconds + inner.seconds)
    modules = {row.module: row for row in profile.rows("module")}
    assert (modules["a"].self_seconds, modules["a"].seconds) == (0, pytest.approx(outer.seconds))
    header, _, footer = profile.table("both", limit=1).splitlines()
    assert header.split()[:3] == ["operator", "module", "calls"] and "2 more rows" in footer


def test_it_covers_its_interpreters_threads_and_no_other_interpreter(blue, x):
    blue.exec("profile = pyinterp.profile().start()")
    with pyinterp.profile() as profile:
        thread = threading.Thread(target=x.neg)
        thread.start()
        thread.join()
        blue.exec("x.abs()")
    assert counts(profile, "operator") == {("aten::neg", None): 1}
    assert blue.eval("[row.operator for row in profile.rows()]") == ["aten::abs"]


def test_profiles_nest_and_resume(x):
    with pyinterp.profile() as outer:
        with pyinterp.profile() as inner:
            x.neg()
        x.neg()
        with inner:
            x.neg()
    assert (outer.calls, inner.calls) == (3, 2)


def test_a_fused_stretch_stays_fused_and_is_timed():
    weight = pyinterp.randn(8, 8).freeze()
    x = pyinterp.randn(2, 8)
    program = pyinterp.trace_program(lambda x: pyinterp.nn.functional.linear(x, weight).relu(), x)
    expected, before = program(x), pyinterp._C.fused_nodes()
    with pyinterp.profile() as profile:
        result = program(x)
    assert pyinterp._C.fused_nodes() > before and result.tolist() == expected.tolist()
    assert [row.operator.startswith("fused") for row in profile.rows()] == [True]


def test_the_chrome_trace_nests_and_keeps_any_text(x, tmp_path):
    name = 'a "größe"\n\\'
    with pyinterp.profile() as profile, module_scope(name):
        x.negative()
    profile.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    inner, outer = [event for event in events if event["ph"] == "X"]
    assert (inner["name"], outer["name"]) == ("aten::neg", "aten::negative")
    assert outer["ts"] <= inner["ts"] and inner["dur"] <= outer["dur"]
    assert inner["args"] == {"module": name}


def test_a_long_profile_keeps_its_totals(x):
    neg = pyinterp.ops.aten.neg.default
    with pyinterp.profile() as profile:
        for _ in range(1_000_010):
            neg(x)
    assert counts(profile, "operator") == {("aten::neg", None): 1_000_010}
