"""C++ kernels for one interpreter."""

import ctypes.util
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pyinterp
from pyinterp.utils._cpp_build import Build
from pyinterp.utils.cpp_extension import load_inline

EXAMPLE = Path(__file__).parents[2] / "examples" / "rms_norm" / "cpp_norm.py"

SOURCE = """
#include <dlfcn.h>
#include <stdexcept>
#include "factor.h"
using namespace pyinterp;

Tensor scale(const Tensor& x) {
  static const Op mul("aten::mul.Scalar");
  return mul(x, FACTOR);
}
Tensor neg(const Tensor& x) { return scale(call_underneath(x)); }
bool holds_gil(const Tensor&) {
  return reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked"))();
}

PYINTERP_LIBRARY(mine, m) {
  m.def("scale(Tensor x) -> Tensor", scale);
  m.def("holds_gil(Tensor x) -> bool", holds_gil);
  m.def("count() -> int", []() -> int64_t { static int64_t calls; return ++calls; });
  m.def("fail() -> ()", []() -> void { throw std::out_of_range("too far"); });
}
PYINTERP_LIBRARY_IMPL(aten, OverrideCPU, m) { m.impl("neg", neg); }
"""
LOAD = "kernels = pyinterp.ops.load_library({!r}, scope='interpreter', where={!r})"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the cache, and a compiler that counts its runs."""
    folder = tmp_path_factory.mktemp("native $files")
    compiler = folder / "counting"
    real = shutil.which(os.environ.get("CXX", "c++"))
    compiler.write_text(f"#!/bin/sh\necho >> '{folder}/runs'\nexec {real} \"$@\" -O0\n")
    compiler.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", f"'{compiler}'")
        patch.setenv("PYINTERP_EXTENSIONS_DIR", str(folder / "cache"))
        yield folder


def compilations(folder):
    return len((folder / "runs").read_text())


@pytest.fixture(scope="module")
def libraries(folder):
    """The paths of two builds of SOURCE, which multiply by 2 and by 3."""
    code = (
        "from pyinterp.utils.cpp_extension import load_inline\n"
        f"path = load_inline('mine', {SOURCE!r}, extra_include_paths=[{str(folder)!r}]).source"
    )

    def build(_):
        with pyinterp.Interpreter() as tenant:
            tenant.exec(code)
            return tenant.eval("path")

    paths = []
    for factor in (2, 3):
        (folder / "factor.h").write_text(f"#define FACTOR {factor}")
        with ThreadPoolExecutor(3) as pool:
            (path,) = set(pool.map(build, range(3)))
        paths.append(path)
    return paths, compilations(folder)


@pytest.fixture
def twice(libraries):
    return libraries[0][0]


def test_tenants_that_start_together_build_once_and_a_changed_header_builds_again(libraries):
    (first, second), count = libraries
    assert first != second and count == 2


def test_two_tenants_have_different_kernels_under_one_name(libraries, blue, green, x):
    for tenant, path in zip((blue, green), libraries[0], strict=True):
        tenant.exec(LOAD.format(path, None))
    both = "ops.mine.scale(x).tolist(), x.neg().tolist()"
    assert blue.eval(both) == ([-2, 4], [2, -4])
    assert green.eval(both) == ([-3, 6], [3, -6])
    with pyinterp.Interpreter() as third:
        third.exec("import pyinterp")
        seen = "hasattr(pyinterp.ops.mine, 'scale'), pyinterp.ones(()).neg().item()"
        assert third.eval(seen) == (False, -1)
    assert x.neg().tolist() == [1, -2] and not hasattr(pyinterp.ops.mine, "scale")


def test_they_stack_with_python_are_listed_and_can_be_removed(twice, x):
    with pyinterp.override("aten::neg", lambda base, x: base(x) + 1):
        with pyinterp.ops.load_library(twice, scope="interpreter") as kernels:
            assert pyinterp.ops.load_library(twice, scope="interpreter") is kernels
            assert x.neg().tolist() == [4, -2]
            native = pyinterp.registrations()[-1]
            assert (native.op, native.key, native.calls) == ("aten::neg", "OverrideCPU", 1)
            assert "mine.cpp:" in native.site
        assert x.neg().tolist() == [2, -1] and not hasattr(pyinterp.ops.mine, "scale")


def test_where_limits_the_overrides_but_not_the_librarys_own_operators(twice, blue):
    blue.exec(LOAD.format(twice, "a"))
    assert blue.eval("x.neg().tolist(), ops.mine.scale(x).tolist()") == ([1, -2], [-2, 4])
    assert blue.eval("pyinterp.module_scope('a')(x.neg)().tolist()") == [2, -4]


def test_a_large_call_runs_without_the_gil(twice, blue):
    blue.exec(LOAD.format(twice, None))
    assert blue.eval("[ops.mine.holds_gil(pyinterp.ones(n)) for n in (1, 1 << 15)]") == [
        True,
        False,
    ]


def test_an_exception_names_the_kernel_and_is_the_overrides(twice, blue):
    blue.exec(LOAD.format(twice, None))
    with pytest.raises(
        RuntimeError, match=r'mine::fail: .*mine.cpp:\d+ .*"blue".*too far'
    ) as caught:
        blue.exec("ops.mine.fail()")
    assert caught.value._pyinterp_origin == "override"


def test_a_load_that_fails_leaves_nothing(twice, library):
    library("mine", "FRAGMENT").define("fail() -> ()")
    with pytest.raises(RuntimeError, match="already defined"):
        pyinterp.ops.load_library(twice, scope="interpreter")
    assert pyinterp.registrations() == [] and not hasattr(pyinterp.ops.mine, "scale")


def test_a_private_load_does_not_count_as_the_processs(twice, blue, green):
    blue.exec(LOAD.format(twice, None))
    with pytest.raises(RuntimeError, match='scope="interpreter"'):
        green.exec(f"ops.load_library({twice!r})")


def test_a_file_that_changed_under_its_name_is_read_again(libraries, tmp_path, x):
    path = tmp_path / "kernels.so"
    for built, factor in zip(libraries[0], (2, 3), strict=True):
        path.unlink(missing_ok=True)
        shutil.copy(built, path)
        with pyinterp.ops.load_library(path, scope="interpreter"):
            assert pyinterp.ops.mine.scale(x).equal(x * factor)


def test_a_file_that_is_cut_short_is_refused(libraries, tmp_path):
    path = Path(shutil.copy(libraries[0][0], tmp_path))
    os.truncate(path, path.stat().st_size // 4)
    with pytest.raises(OSError, match="cut short"):
        pyinterp.ops.load_library(path, scope="interpreter")


def test_each_interpreter_has_its_own_static_variables(libraries, blue, green):
    for tenant in (blue, green, blue):
        tenant.exec(LOAD.format(libraries[0][0], None))
        tenant.exec("count = ops.mine.count(); kernels.remove()")
    assert (blue.eval("count"), green.eval("count")) == (2, 1)
    # A debugger opens each library by its name, and would wait on a pipe of its own.
    copies = [name for name in ctypes.util.dllist() if name.startswith("/proc/")]
    assert copies and not any(name.startswith("/proc/self/fd") for name in copies)


def test_a_build_is_reused_only_while_all_that_went_into_it_is_the_same(tmp_path):
    header, saved = tmp_path / "n.h", tmp_path / "saved.h"
    compiler = tmp_path / "compiler"  # It stands in for a user who saves a file during the build.
    compiler.write_text(f'#!/bin/sh\nc++ "$@" && if [ -e {saved} ]; then mv {saved} {header}; fi')
    compiler.chmod(0o755)
    source = f'#include "{header}"\nint linked();\nextern "C" int get() {{ return N + linked(); }}'
    command, linking = [str(compiler), "-shared", "-fPIC"], [f"-L{tmp_path}", "-lpart"]
    build = Build(tmp_path / "cache", "sum", source, command, linking)

    def archive(number):
        (tmp_path / "part.cpp").write_text(f"int linked() {{ return {number}; }}")
        subprocess.run(
            "c++ -fPIC -c part.cpp && ar r libpart.a part.o", shell=True, cwd=tmp_path, check=True
        )

    def value():
        return ctypes.CDLL(shutil.copy(build.library(False), tmp_path)).get()

    archive(10)
    header.write_text("#define N 1")
    saved.write_text("#define N 2")
    assert [value(), value()] == [11, 12]
    archive(20)
    assert value() == 22
    whole = build.library(False).read_bytes()
    for damaged in (build.library(False), build.library(False).with_suffix(".json")):
        os.truncate(damaged, 9)
        assert build.library(False).read_bytes() == whole


def test_a_new_build_deletes_those_long_unused_and_nothing_else(tmp_path):
    def build(name):
        command = [shutil.which("c++"), "-shared"]
        return Build(tmp_path, name, "", command, []).library(False)

    stale, used, foreign = build("stale"), build("used"), tmp_path / f"mine-{'0' * 16}"
    foreign.mkdir()
    for folder in stale.parent, used.parent, foreign:
        (folder / "lock").touch()
        os.utime(folder / "lock", (0, 0))
    assert build("used") == used and build("new").exists()
    assert [each.exists() for each in (stale, used, foreign)] == [False, True, True]


def test_a_library_with_no_blocks_is_refused():
    with pytest.raises(RuntimeError, match="no PYINTERP_LIBRARY block"):
        pyinterp.ops.load_library(pyinterp._C.__file__, scope="interpreter")


def test_loading_a_name_again_replaces_it(folder, libraries, x):
    count = compilations(folder)
    for factor in (2, 3):
        (folder / "factor.h").write_text(f"#define FACTOR {factor}")
        kernels = load_inline("mine", SOURCE, extra_include_paths=[folder])
        assert x.neg().tolist() == [factor, -2 * factor]
    kernels.remove()
    assert pyinterp.registrations() == [] and compilations(folder) == count


def test_a_compile_error_shows_the_compilers_message(folder, libraries):
    with pytest.raises(RuntimeError, match=r"(?s)cannot compile bad.*bad.cpp:2:.*no_such_header"):
        load_inline("bad", ["// first", "#include <no_such_header.h>"])


def test_a_library_built_with_fast_math_leaves_subnormals_alone(tmp_path):
    source = '#include <pyinterp/library.h>\nPYINTERP_LIBRARY(fast, m) { m.def("f() -> ()"); }'
    tiny = pyinterp.tensor([1e-39])
    with load_inline("fast", source, extra_cflags=["-ffast-math"], build_directory=tmp_path):
        assert (tiny + tiny).view(pyinterp.int32).item() != 0


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match="found no no-such-compiler; set CXX"):
        load_inline("any", "")


def test_the_example_replaces_rms_norm_in_one_tenant(folder, libraries, blue, green):
    weight, x = pyinterp.randn(16).freeze(), pyinterp.randn(2, 3, 16)

    def model(x):
        with pyinterp.module_scope("norm", "LlamaRMSNorm", {"weight": weight}):
            x = x * (x.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt() * weight
        return x + 1

    program = pyinterp.trace_program(model, x)
    blue.run_path(EXAMPLE)
    for tenant in (blue, green):
        pyinterp.testing.assert_close(tenant.call(program, x), model(x))
    calls = {each.op: each.calls for each in blue.eval("pyinterp.registrations()")}
    assert calls["mine::rms_norm"] == 1
    assert green.eval("pyinterp.registrations()") == []
