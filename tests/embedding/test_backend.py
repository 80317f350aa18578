"""Backends on PrivateUse1: examples/backend."""

import sys

from .built import BIN, ROOT, fresh_python, run


def test_base_abs_runs_the_backends_loop():
    fresh_python("""
        ops.load_library(f"{BIN}/toy_backend.so")
        x = pyinterp.tensor([[-1.0, 2.0], [3.0, -4.0]]).to("toy")
        assert x.cpu().abs().tolist() == [[1, 2], [3, 4]] and ops.toy.loops_run() == 0
        assert x.t().abs().tolist() == [[1, 3], [2, 4]] and ops.toy.loops_run() == 1
        out = pyinterp.empty(2, device="toy")
        pyinterp.abs(x[:, 1], out=out)
        assert out.tolist() == [2, 4] and ops.toy.loops_run() == 2
        assert x.abs_().device.type == "toy" and ops.toy.loops_run() == 3
        assert x.tolist() == [[1, 2], [3, 4]]

        with raises(NotImplementedError, match="aten::neg: neg_stub has no kernel for device toy"):
            x.neg()
        with raises(NotImplementedError, match="aten::abs: .* float32, not int64"):
            x.long().abs()
        with raises(RuntimeError, match="toy"):
            x + pyinterp.ones(2)
        assert ops.toy.blocks_in_use() == 2
        del x, out
        assert ops.toy.blocks_in_use() == 0
    """)


def test_factory_reaches_the_backend_through_backend_select():
    fresh_python("""
        ops.load_library(f"{BIN}/toy_backend.so")
        assert pyinterp.zeros(2, device="toy").tolist() == [0, 0]
        seen = []
        for key in "BackendSelect", "PrivateUse1":
            @pyinterp.override("aten::empty.memory_format", key=key)
            def note(base, *args, key=key, **kwargs):
                seen.append(key)
                return base(*args, **kwargs)
        x = pyinterp.empty(2, device="toy")
        assert seen == ["BackendSelect", "PrivateUse1"] and ops.toy.blocks_in_use() == 1
    """)


def test_one_interpreter_alone_overrides_the_backend():
    fresh_python("""
        changed, plain = pyinterp.Interpreter(), pyinterp.Interpreter()
        ops.load_library(f"{BIN}/toy_backend.so")
        changed.exec('''
            import pyinterp
            pyinterp.override("aten::abs", key="OverridePrivateUse1")(lambda base, x: x.clone())
        ''')
        x = plain.call("pyinterp:full", (1,), -2.0, device="toy")
        assert changed.call(ops.aten.abs, x).item() == -2 and ops.toy.loops_run() == 0
        assert changed.call(ops.aten.abs, x.cpu()).item() == 2
        assert plain.call(ops.aten.abs, x).item() == x.abs().item() == 2
        assert ops.toy.loops_run() == 2
    """)


def test_device_has_a_default_name_and_needs_a_backend():
    fresh_python("""
        with raises(NotImplementedError, match="no backend for the device privateuseone"):
            pyinterp.empty(1, device="privateuseone")
        ops.load_library(f"{BIN}/unnamed_backend.so")
        x = pyinterp.ones(1, device="privateuseone")
        assert x.device.type == "privateuseone"
        for operator in x.abs, x.neg:
            with raises(ValueError, match="unnamed backend's loop ran"):
                operator()
    """)


def test_second_backend_is_refused_and_replaces_no_loop():
    fresh_python("""
        ops.load_library(f"{BIN}/toy_backend.so")
        with raises(RuntimeError, match='already belongs to the backend "toy"'):
            ops.load_library(f"{BIN}/unnamed_backend.so")
        assert pyinterp.full((1,), -2.0, device="toy").abs().item() == 2
    """)


def test_example_script():
    done = run(sys.executable, ROOT / "examples/backend/try_backend.py", BIN / "toy_backend.so")
    assert done.stdout.splitlines() == [
        "main:   [2.0, 2.0, 2.0] after 1 loop",
        "tenant: [-2.0, -2.0, -2.0] after 1 loop",
        "main:   [2.0, 2.0, 2.0] after 2 loops",
    ]
