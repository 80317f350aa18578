"""Large kernels use idle cores, and no result shows it."""

import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pyinterp
from pyinterp import _C

needs_two_cores = pytest.mark.skipif(_C.usable_cores() < 2, reason="the process has one core")

KERNELS = """
import pyinterp
from pyinterp import _C
from pyinterp.nn import functional as F

pyinterp.manual_seed(0)
x, w = pyinterp.randn(128, 384), pyinterp.randn(768, 384).freeze()
heads = pyinterp.randn(1, 12, 128, 32)
cache = pyinterp.randn(1, 4, 2048, 64)
image, filters = pyinterp.randn(1, 32, 28, 28), pyinterp.randn(64, 32, 3, 3).freeze()
KERNELS = {
    "product": lambda: F.linear(x, w),
    "one_row": lambda: F.linear(x[:1], w),
    "convolution": lambda: F.conv2d(image, filters),
    "attention": lambda: F.scaled_dot_product_attention(heads, heads, heads),
    "decoding": lambda: F.scaled_dot_product_attention(cache[:, :, :1], cache, cache),
    "layer_norm": lambda: F.layer_norm(w, [384]),
}

def run_until_helped(name):
    '''Whether a helper gets a piece is up to the scheduler, so this goes on until one has.'''
    before = _C.helped_pieces()
    for _ in range(2000):
        result = KERNELS[name]()
        if _C.helped_pieces() > before:
            return result
    raise AssertionError("no helper ran a piece")
"""


def tenant_with(threads):
    tenant = pyinterp.Interpreter()
    tenant.exec(KERNELS)
    tenant.call(pyinterp.set_num_threads, threads)
    return tenant


def run_python(source, **environment):
    names = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"} | environment
    command = [sys.executable, "-c", source]
    return subprocess.check_output(command, env=names, text=True, timeout=120).strip()


@needs_two_cores
def test_helpers_change_no_bit():
    with tenant_with(1) as alone, tenant_with(2) as helped:
        for name in alone.eval("list(KERNELS)"):
            before = _C.helped_pieces()
            expected = alone.eval(f"KERNELS[{name!r}]()")
            assert _C.helped_pieces() == before
            assert helped.call("run_until_helped", name).equal(expected), name


def test_tenants_that_compete_for_the_pool_get_their_own_bits():
    source = "[kernel() for _ in range(5) for kernel in KERNELS.values()]"
    with tenant_with(1) as alone, tenant_with(8) as a, tenant_with(8) as b:
        expected = alone.eval(source)
        with ThreadPoolExecutor() as threads:
            for results in threads.map(lambda tenant: tenant.eval(source), [a, b]):
                assert all(map(pyinterp.equal, results, expected, strict=True))


def test_the_limit_belongs_to_one_interpreter():
    before = pyinterp.get_num_threads()
    with tenant_with(3) as three, pyinterp.Interpreter() as other:
        assert three.call(pyinterp.get_num_threads) == 3
        assert other.call(pyinterp.get_num_threads) == pyinterp.get_num_threads() == before
        with pytest.raises(ValueError, match="must be positive, got 0"):
            three.call(pyinterp.set_num_threads, 0)
        with pytest.raises(TypeError):
            three.call(pyinterp.set_num_threads, 1.5)


def test_the_default_follows_the_environment_and_the_affinity_mask():
    show = "import pyinterp; print(pyinterp.get_num_threads())"
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run_python(show, OMP_NUM_THREADS="5") == "5"
    assert run_python(show) == str(_C.usable_cores())
    assert run_python(pin + show) == "1"


@needs_two_cores
def test_helpers_sleep_when_there_is_no_work():
    with tenant_with(2) as tenant:
        tenant.call("run_until_helped", "attention")
    tasks = Path("/proc/self/task").iterdir()
    helpers = [task for task in tasks if task_field(task, "comm") == "pyinterp-helper"]
    assert 0 < len(helpers) < _C.usable_cores()
    deadline = time.monotonic() + 60
    while any("(sleeping)" not in task_field(task, "status") for task in helpers):
        assert time.monotonic() < deadline


def task_field(task, name):
    try:
        return (task / name).read_text().strip()
    except OSError:  # Another test's thread has just ended.
        return ""


@needs_two_cores
def test_a_child_forked_beside_busy_helpers_gets_its_own():
    program = KERNELS + textwrap.dedent("""
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        expected = run_until_helped("attention")
        stop = threading.Event()
        def work():
            while not stop.is_set():
                KERNELS["attention"]()
        busy = threading.Thread(target=work)
        busy.start()
        statuses = set()
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(not run_until_helped("attention").equal(expected))
            statuses.add(os.waitpid(child, 0)[1])
        stop.set()
        print(statuses)
    """)
    assert run_python(program) == "{0}"


@needs_two_cores
def test_the_pool_serves_again_after_an_interrupt():
    with tenant_with(2) as tenant:
        expected = tenant.call("run_until_helped", "attention")
        tenant.exec("def run_for_ever():\n    while True: KERNELS['attention']()")
        for _ in range(5):
            before = _C.helped_pieces()
            endless = tenant.submit("run_for_ever")
            while _C.helped_pieces() == before:
                assert not endless.done()
                time.sleep(0.001)
            tenant.interrupt()
            assert isinstance(endless.exception(), pyinterp.Interrupted)
            assert tenant.call("run_until_helped", "attention").equal(expected)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (None, None)),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "4096"}, (2.5, 4096)),
        (
            "0::/pod/app",
            {
                "pod/cpu.max": "100000 100000",
                "pod/memory.max": "9000",
                "pod/app/cpu.max": "400000 100000",
                "pod/app/memory.max": "8000",
                "other/memory.max": "1",
            },
            (1, 8000),
        ),
        (
            "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
            {
                "memory/memory.limit_in_bytes": "7000",
                "cpu,cpuacct/cpu.cfs_quota_us": "50000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            (0.5, 7000),
        ),
        (
            "3:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            (None, None),
        ),
    ],
)
def test_the_tightest_cgroup_limits_are_found(tmp_path, membership, files, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _C.cgroup_limits(str(tmp_path)) == expected


@pytest.mark.parametrize(
    ("membership", "mount", "files", "expected"),
    [
        (
            "4:cpuacct,cpu:/job",
            "/ /cg/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpuacct,cpu",
            {"cpu,cpuacct/job/cpu.cfs_quota_us": "20", "cpu,cpuacct/job/cpu.cfs_period_us": "10"},
            (2, None),
        ),
        (
            "0::/pod/app",
            "/pod /cg rw - cgroup2 none rw",
            {"app/memory.high": "5000", "memory.max": "6000", "pod/app/memory.max": "1"},
            (None, 5000),
        ),
    ],
)
def test_cgroups_are_found_where_they_are_mounted(tmp_path, membership, mount, files, expected):
    mounts = f"1 0 0:1 / /other rw - cgroup cgroup rw,cpuset\n2 0 0:2 {mount}"
    contents = {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts}
    for name, text in (contents | {f"cg/{name}": text for name, text in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert _C.cgroup_limits(str(tmp_path)) == expected


@pytest.mark.parametrize("limit", ["RLIMIT_DATA", "RLIMIT_AS"])
def test_usable_memory_follows_a_resource_limit(limit):
    code = f"""from resource import *; from pyinterp._C import usable_memory
whole, limits = usable_memory(), getrlimit({limit})
setrlimit({limit}, (whole // 2, limits[1])); assert usable_memory() == whole // 2
setrlimit({limit}, limits); assert usable_memory() == whole"""
    subprocess.run([sys.executable, "-c", code], check=True)
