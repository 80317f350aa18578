import pyinterp

from . import ask

SUMMARY = """[
    str(s), s.name, s.overload_name, s.is_mutable, len(s.returns),
    [[a.name, a.kwarg_only, a.has_default_value()] for a in s.arguments],
]"""


def test_every_schema_of_pytorch_parses_and_prints_the_same():
    summaries = ask(f"[{SUMMARY} for s in torch._C._jit_get_all_schemas()]")
    assert len(summaries) > 4000
    summarise = eval(f"lambda s: {SUMMARY}")
    for expected in summaries:
        if expected[1] == "static_runtime::clamp_nan_to_num":  # It has two arguments named posinf.
            continue
        if "float8_dtype=" in expected[0]:  # torchao's, if it is imported. pyinterp has no float8.
            continue
        assert summarise(pyinterp.parse_schema(expected[0])) == expected
