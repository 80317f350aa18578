import re

import pytest


def columns(result, key):
    line = next(line for line in result.out.splitlines() if line.startswith(f"{key} "))
    return re.split(r"\s{2,}", line)[1:]


@pytest.mark.parametrize("op", ["aten::neg", "aten.neg.default", "neg"])
def test_only_the_overriding_tenant_differs_from_the_base(cli, op):
    result = cli(f"table {op} --tenant plain --tenant kept=keep_sign.py")
    assert (result.code, result.rows["key"]) == (0, ["base", "plain", "kept"])
    base, plain, kept = columns(result, "CPU")
    assert base == plain and re.search(r"\.cpp:\d+$", base)
    assert re.fullmatch(r"\* \w*CPU keep_sign.py:3", kept)
    assert len(set(columns(result, "Meta"))) == 1


def test_an_operator_that_one_tenant_defines_is_absent_from_the_rest(cli):
    mine = """import pyinterp
pyinterp.library.define("mine::f", "(Tensor x) -> Tensor")
pyinterp.library.impl("mine::f", "CPU", lambda x: x)"""
    result = cli("table mine::f --tenant a=mine.py --tenant b", mine=mine)
    assert columns(result, "CPU") == ["-", "* CPU mine.py:3", "-"]


def test_an_unknown_operator_is_named(cli):
    result = cli("table aten::nonesuch")
    assert result.code == 2 and "nonesuch" in result.err


def test_a_failing_tenant_leaves_the_other_columns(cli):
    result = cli("table neg --tenant bad=bad.py --tenant kept=keep_sign.py", bad="1 / 0")
    assert (result.code, result.rows["key"]) == (1, ["base", "kept"])
    assert "ZeroDivisionError" in result.err
