import dataclasses
import math
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyinterp


def there_and_back(interpreter, value):
    interpreter.prepare_main(value=value)
    return interpreter.eval("value")


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -(2**63),
        2**80,
        1.5,
        "é\0",
        "\udc80",
        b"\xff",
        (),
        [1, (2, [3])],
        {"a": {(1, 2): None}},
        {1, 2},
        1j,
        pyinterp.bfloat16,
        pyinterp.device("meta"),
        pyinterp.ops.aten.add.Tensor,
    ],
    ids=ascii,
)
def test_value_crosses_unchanged(blue, value):
    result = there_and_back(blue, value)
    assert (result, type(result)) == (value, type(value))


def test_container_that_holds_itself_crosses(blue, x):
    loop = [x]
    loop.append(loop)
    result = there_and_back(blue, loop)
    assert result[1] is result and result[0].data_ptr() == x.data_ptr()


@pytest.mark.parametrize(
    "item",
    [[1, 2], {"a": 1}, (1, [2]), "x" * 1000, b"x" * 1000, {1, 2}, np.arange(4)[::-1]],
    ids=lambda item: type(item).__name__,
)
def test_object_that_appears_many_times_crosses_once(blue, item):
    blue.prepare_main(value=[item, (item,), {"key": item}])
    assert blue.eval("value[0] is value[1][0] is value[2]['key']")
    assert blue.eval("len(value[0])") == len(item)


def test_list_that_doubles_at_each_level_crosses_in_linear_time(blue):
    tower = [0]
    for _ in range(45):
        tower = [tower, tower]
    result = there_and_back(blue, tower)
    assert result[0] is result[1]


def test_pickled_objects_keep_what_they_have_in_common(blue):
    row = list(range(100))
    items = [types.SimpleNamespace(row=row, number=number) for number in range(3)]
    result = there_and_back(blue, {"items": items, "plain": 1})
    assert result == {"items": items, "plain": 1}
    assert result["items"][0].row is result["items"][2].row


def test_error_keeps_its_origin_whatever_its_class(blue):
    with pytest.raises(LookupError) as caught:
        blue.exec("""
            class Unknown(LookupError): pass
            @pyinterp.override("aten::neg")
            def neg(base, x): raise Unknown
            pyinterp.neg(x)
        """)
    assert caught.value._pyinterp_origin == "override"


def test_tensors_are_shared_even_inside_a_pickled_object(blue, x):
    @dataclasses.dataclass
    class Holder:
        tensor: object
        array: object

    array = np.zeros(2, np.float32)
    blue.prepare_main(direct=x, holder=Holder(x, array))
    blue.exec("direct.add_(1); holder.tensor.add_(1); holder.array.add_(5)")
    assert (x.tolist(), array.tolist()) == ([1, 4], [5, 5])


def test_numpy_objects_arrive_as_tensors_and_numbers(blue):
    array = np.arange(6).reshape(2, 3)
    assert there_and_back(blue, array.T).data_ptr() == array.ctypes.data
    assert there_and_back(blue, array[::-1].astype(">i4")[:, ::-1]).tolist() == [
        [5, 4, 3],
        [2, 1, 0],
    ]
    assert type(there_and_back(blue, np.float32(2))) is float
    with pytest.raises(TypeError, match="complex128"):
        blue.prepare_main(value=np.zeros(1, complex))


def test_memory_that_a_tenant_lent_outlives_it(blue):
    lent = blue.eval("pyinterp.frombuffer(bytearray(b'abcd' * 1000), dtype=pyinterp.uint8)")
    blue.close()
    assert bytes(lent.tolist()) == b"abcd" * 1000


def test_call_takes_names_functions_and_operators(blue, x):
    blue.exec("def local(a, *, b): return a + b")
    scale = 3
    assert blue.call("os.path:basename", "a/b") == "b"
    assert blue.call("local", 1, b=2) == 3
    assert blue.call(math.sqrt, 4) == 2
    assert blue.call(lambda target: pyinterp.neg(target) * scale, target=x).tolist() == [3, -6]
    assert blue.submit(pyinterp.ops.aten.neg.default, x).result().tolist() == [1, -2]
    with pytest.raises(TypeError, match="expected a callable"):
        blue.call(3)


def test_call_runs_on_the_callers_thread_and_keeps_its_locals(blue):
    blue.exec("import threading; local = threading.local()")

    def on_worker():
        blue.exec("local.value = 7")
        return blue.call(threading.get_ident) == threading.get_ident(), blue.eval("local.value")

    with ThreadPoolExecutor(1) as worker:
        assert worker.submit(on_worker).result() == (True, 7)


def test_exception_arrives_as_its_type_with_the_remote_traceback(blue):
    with pytest.raises(FileNotFoundError) as caught:
        blue.exec("def load(): open('/no/such/file')\nload()")
    assert caught.value.filename == "/no/such/file"
    assert 'interpreter "blue"' in str(caught.value.__cause__) and "in load" in str(
        caught.value.__cause__
    )


def test_exception_of_an_unknown_type_arrives_as_its_nearest_base(blue):
    with pytest.raises(LookupError, match="Odd: strange"):
        blue.exec("class Odd(LookupError): pass\nraise Odd('strange')")


def test_exception_that_cannot_print_or_pickle_still_arrives(blue):
    with pytest.raises(ValueError, match="unprintable"):
        blue.exec("""
            class Worst(ValueError):
                def __str__(self): raise self
                def __reduce__(self): raise self
            raise Worst
        """)


def test_what_cannot_cross_is_an_error_that_harms_nothing(blue):
    with pytest.raises(TypeError, match="pickle"):
        blue.eval("__import__('threading').Lock()")
    with pytest.raises(TypeError, match="main interpreter"):
        blue.prepare_main(other=blue)
    with pytest.raises(pyinterp.InterpreterError, match="only the main interpreter"):
        blue.exec("pyinterp.Interpreter()")
    assert blue.eval("1 + 1") == 2


def test_file_runs_as_users_save_it_and_keeps_an_earlier_files_library(blue, tmp_path):
    for name in ("a", "b"):
        path = tmp_path / f"my {name}.py"
        lines = [f"lib = Library('{name}', 'DEF')  # é", "lib.define('f() -> ()')"]
        path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
        blue.run_path(path)
    assert blue.eval("dir(ops.a), dir(ops.b)") == (["f"], ["f"])
    with pytest.raises(FileNotFoundError, match=r"absent\.py"):
        blue.run_path(tmp_path / "absent.py")


def test_import_loads_almost_nothing_in_a_tenant():
    with pyinterp.Interpreter() as tenant:
        tenant.exec("""
            import sys
            before = set(sys.modules)
            import pyinterp
            pyinterp.override("aten::neg", lambda base, x: base(x))
            lib = pyinterp.library.Library("demo", "DEF")
            (-pyinterp.ones(2, 2))[0]
        """)
        added = tenant.eval("sorted(set(sys.modules) - before)")
    assert [name for name in added if not name.startswith(("pyinterp", "_"))] == []


def test_pool_runs_its_initializer_in_each_interpreter(x):
    def initialize(by):
        pyinterp.override("aten::neg", lambda base, x: base(x) * by)

    with pyinterp.InterpreterPool(2, initialize, [10]) as pool:
        results = pool.map(pyinterp.ops.aten.neg, [x] * 8)
        assert [each.tolist() for each in results] == [[10, -20]] * 8
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_pool_never_queues_a_call_behind_a_busy_interpreter():
    def wait_for(flag):
        while not flag.item():
            pass

    flag = pyinterp.zeros(1)
    with pyinterp.InterpreterPool(2) as pool:
        busy = pool.submit(wait_for, flag)
        assert [pool.submit(abs, -n).result() for n in range(6)] == list(range(6))
        assert not busy.done()
        flag.fill_(1)


def test_pool_reports_a_failing_initializer():
    with pytest.raises(ValueError, match="nonnegative"):
        pyinterp.InterpreterPool(2, math.sqrt, [-1])
