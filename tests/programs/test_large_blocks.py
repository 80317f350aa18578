"""Large tensors come from a pool that all threads share."""

import resource

import pyinterp

CHURN = """
import pyinterp
held = []
for i in range(300):
    held.append(pyinterp.full([40_000 + 9_000 * (i % 7)], mark + i))
    if len(held) > 3:
        oldest = held.pop(0)
        assert oldest.min().item() == oldest.max().item() == mark + i - 3
"""


def faults_while_filling(sizes):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    tensors = [pyinterp.ones(size) for size in sizes]
    del tensors
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def test_a_repeated_workload_takes_no_page_faults():
    sizes = [100_000, 300_000, 400_000] * 4  # About 3,000 pages.
    faults_while_filling(sizes)
    assert faults_while_filling(sizes) < 100


def test_interpreters_never_get_a_block_that_is_in_use():
    with pyinterp.Interpreter() as first, pyinterp.Interpreter() as second:
        runs = [
            tenant.submit("builtins:exec", CHURN, {"mark": mark})
            for tenant, mark in [(first, 0), (second, 1000)]
        ]
        assert [run.result() for run in runs] == [None, None]
