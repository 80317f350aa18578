"""C++ libraries of operators, and the pybind11 caster: examples/extension."""

from .built import fresh_python


def test_library_reaches_every_interpreter_and_only_main_loads_it():
    fresh_python("""
        import shutil, tempfile
        folder = tempfile.TemporaryDirectory(suffix=" é")
        path = shutil.copy(f"{BIN}/example_kernels.so", folder.name)
        early, load = pyinterp.Interpreter("early"), "pyinterp:ops.load_library"
        with raises(RuntimeError, match='"early" cannot load .* main interpreter'):
            early.call(load, path)
        assert not hasattr(ops.example, "squash")

        ops.load_library(path)
        ops.load_library(path)
        early.call(load, path)
        late, x = pyinterp.Interpreter(), pyinterp.tensor([[1.0, -3.0]]).expand(2, 2)
        late.exec("import pyinterp; pyinterp.override('example::squash')(lambda b, x: -b(x))")
        assert late.call(ops.example.squash, x).tolist() == [[-0.5, 0.75]] * 2
        assert early.call(ops.example.squash, x).tolist() == [[0.5, -0.75]] * 2
        assert ops.example.squash(x, limit=3).tolist() == [[0.75, -1.5]] * 2
        assert ops.example.squash(x.to("meta")).shape == (2, 2)
        assert "kernels.cpp:" in pyinterp.dispatch_table("example::squash")["CPU"].site
        with raises(TypeError, match="example::squash: expected float32, got int64"):
            early.call(ops.example.squash, pyinterp.arange(2))
        folder.cleanup()
    """)


def test_cpp_kernel_calls_what_the_calling_interpreter_defined():
    fresh_python("""
        ops.load_library(f"{BIN}/example_kernels.so")
        x, tenants = pyinterp.ones(1), [pyinterp.Interpreter() for _ in range(3)]
        for tenant, body in zip(tenants, ["x * 10", "x * 20", "{}['gone']"]):
            tenant.exec(f'''
                import pyinterp
                @pyinterp.library.custom_op("tenant::activation", mutates_args=())
                def activation(x: pyinterp.Tensor) -> pyinterp.Tensor:
                    return {body}
            ''')
        assert [tenant.call(ops.example.residual, x).item() for tenant in tenants[:2]] == [11, 21]
        with raises(KeyError, match="gone"):
            tenants[2].call(ops.example.residual, x)
        with raises(RuntimeError, match='tenant::activation: no such operator .* "main"'):
            ops.example.residual(x)
    """)


def test_failed_load_is_an_error_and_changes_nothing():
    fresh_python("""
        for _ in range(2):
            with raises(Exception, match=r"broken::scale.*bad_signature.cpp:\\d+"):
                ops.load_library(f"{BIN}/bad_signature.so")
            assert not hasattr(ops.broken, "sound") and not hasattr(ops.broken, "scale")
        with raises(RuntimeError, match="cannot load"):
            pyinterp.Interpreter().call("pyinterp:ops.load_library", f"{BIN}/bad_signature.so")
        with raises(FileNotFoundError, match="absent.so"):
            ops.load_library("absent.so")
        with raises(OSError, match="ELF"):
            ops.load_library(pyinterp.__file__)
    """)


def test_caster_shares_memory_and_keeps_overrides_and_errors():
    fresh_python("""
        import sys
        sys.path.append(BIN)
        from example_module import first_row
        x = pyinterp.arange(4).view(2, 2)
        assert first_row(x).tolist() == [0, 1] and first_row(x).data_ptr() == x.data_ptr()
        with raises(TypeError, match="matrix|pyinterp.Tensor"):
            first_row([[1]])
        with raises(IndexError, match="aten::select"):
            first_row(pyinterp.ones(0))

        tenant = pyinterp.Interpreter()
        tenant.exec("import pyinterp; pyinterp.override('aten::select.int')(lambda *args: 1 / 0)")
        assert first_row(x).tolist() == [0, 1]
        pyinterp.override("aten::select.int")(lambda *args: {}["mine"])
        with raises(KeyError, match="mine"):
            first_row(x)
    """)
