"""Exit, Ctrl-C and fork with live interpreters. Each test runs a program of its own."""

import signal
import subprocess
import sys
import textwrap

import pytest

PRELUDE = '''
import atexit, os, signal, sys, threading, time, warnings
import pyinterp
signal.signal(signal.SIGINT, signal.default_int_handler)
def begin(tenant, code):
    out, into = os.pipe()
    setup = f"""
import functools, operator, os, time
begun = functools.partial(os.write, {into}, b'x')
# No bytecode runs between the two calls, so no interrupt can land there.
sleep = lambda: list(map(operator.call, [begun, functools.partial(time.sleep, 1000)]))
"""
    future = tenant.submit("builtins:exec", setup + code, {})
    os.read(out, 1)
    return future
CTRL_C = "import os, signal, time; os.kill(os.getpid(), signal.SIGINT)\\n"
'''
BUSY = "begun()\nwhile True: pass"
STUBBORN = "while True:\n try:\n  begun()\n  while True: pass\n except BaseException: pass"


def run(program, before=""):
    command = [sys.executable, "-c", before + PRELUDE + textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    return done.returncode, done.stdout, done.stderr


def test_exit_with_live_interpreters_and_registrations_is_silent():
    assert run("""
        idle, pool = pyinterp.Interpreter(), pyinterp.InterpreterPool(1)
        idle.exec("import pyinterp; pyinterp.override('aten::neg', lambda base, x: x)")
        idle.exec("import atexit; atexit.register(print, 'closed', flush=True)")
        pyinterp.override("aten::neg", lambda base, x: x)
    """) == (0, "closed\n", "")


@pytest.mark.parametrize("code", [BUSY, "sleep()", STUBBORN], ids=["busy", "asleep", "stubborn"])
def test_exit_with_a_busy_interpreter_keeps_its_status(code):
    status, _, errors = run(f"begin(pyinterp.Interpreter('blue'), {code!r}); sys.exit(3)")
    notice = 'pyinterp: interpreter "blue" would not stop, and was set aside\n'
    assert status == 3
    assert errors == notice or (not errors and code == BUSY)


# CPython clears an interpreter's own dict last of all, while it still lists the interpreter.
SLOW_TO_END = """
import ctypes, functools, operator, os, time
api = ctypes.pythonapi
api.PyInterpreterState_Get.restype = api.PyInterpreterState_GetDict.restype = ctypes.c_void_p
address = api.PyInterpreterState_GetDict(ctypes.c_void_p(api.PyInterpreterState_Get()))
steps = [(os.write, into, b"x"), (time.sleep, 0.3), (os.write, 1, b"ended")]
calls = map(operator.call, [functools.partial(*step) for step in steps])
class Last:
    __del__ = staticmethod(functools.partial(list, calls))
ctypes.cast(address, ctypes.py_object).value["last"] = Last()
"""


def test_exit_waits_for_an_interpreter_that_is_almost_destroyed():
    assert run(f"""
        tenant, (out, into) = pyinterp.Interpreter(), os.pipe()
        tenant.prepare_main(into=into)
        tenant.exec({SLOW_TO_END!r})
        with warnings.catch_warnings(action="ignore"):
            tenant.close(timeout=0)
        os.read(out, 1)
    """) == (0, "ended", "")


# No thread can start while each wants a stack larger than the address space.
LIMIT_THREADS = """
import ctypes
def set_stack_size(size):
    libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(size))
    assert libc.pthread_setattr_default_np(attributes) == 0
forbid_threads, allow_threads = lambda: set_stack_size(1 << 60), lambda: set_stack_size(8 << 20)
"""


def test_exit_with_no_thread_to_be_had_still_closes_or_sets_aside():
    program = f"""
        tenants = [pyinterp.Interpreter(name) for name in ("idle", "busy", "asleep")]
        for each in tenants:
            each.exec(f"import atexit; atexit.register(print, {{each.name!r}}, flush=True)")
        begin(tenants[1], {BUSY!r}), begin(tenants[2], "sleep()")
        forbid_threads()
        sys.exit(3)
    """
    status, output, errors = run(program, before=LIMIT_THREADS)
    assert (status, sorted(output.split())) == (3, ["busy", "idle"])
    assert errors == 'pyinterp: interpreter "asleep" would not stop, and was set aside\n'


def test_calls_that_found_no_thread_work_once_there_are_threads_again():
    program = """
        tenant = pyinterp.Interpreter()
        forbid_threads()
        for use in (tenant.call, tenant.submit):
            try:
                use("builtins:int")
            except RuntimeError as error:
                print("thread" in str(error))
        allow_threads()
        print(tenant.call("builtins:abs", -1), tenant.submit("builtins:abs", -2).result())
    """
    assert run(program, before=LIMIT_THREADS) == (0, "True\nTrue\n1 2\n", "")


@pytest.mark.parametrize(
    "use", ["pyinterp.Interpreter()", "old.exec('import json')", "old.close()"]
)
def test_tracemalloc_is_stopped_with_a_warning_before_it_can_crash(use):
    status, output, errors = run(f"""
        import tracemalloc
        old = pyinterp.Interpreter()
        tracemalloc.start()
        {use}
        print(tracemalloc.is_tracing())
    """)
    assert (status, output) == (0, "False\n")
    assert "RuntimeWarning: pyinterp stopped tracemalloc" in errors


def test_atexit_function_can_still_use_and_create_interpreters():
    assert run("""
        atexit.register(lambda: print(old.eval("1"), (new := pyinterp.Interpreter()).eval("2")))
        old = pyinterp.Interpreter()
    """) == (0, "1 2\n", "")


def test_interpreter_is_refused_once_exit_has_closed_the_rest():
    first = "import atexit; atexit.register(lambda: pyinterp.Interpreter())"
    status, _, errors = run("pyinterp.Interpreter().close()", before=first)
    assert status == 0
    assert "cannot create an interpreter during exit" in errors


def test_ctrl_c_stops_the_call_and_leaves_the_interpreter_usable():
    assert run("""
        tenant = pyinterp.Interpreter()
        out, into = os.pipe()
        try:
            tenant.exec(f"try:\\n {CTRL_C} while True: pass\\nfinally: os.write({into}, b'x')")
        except KeyboardInterrupt:
            print(os.read(out, 1), tenant.eval("1 + 1"))
    """) == (0, "b'x' 2\n", "")


def test_call_after_ctrl_c_waits_until_the_last_has_left_its_blocks():
    assert run("""
        tenant = pyinterp.Interpreter()
        try:
            tenant.exec(f'''
                import pyinterp, time
                with pyinterp.override("aten::neg", lambda base, x: x):
                    try:
                        exec({CTRL_C!r} + "while True: pass")
                    finally:
                        time.sleep(0.1)
            ''')
        except KeyboardInterrupt:
            print(tenant.eval("pyinterp.ones(1).neg().item()"))
    """) == (0, "-1.0\n", "")


def test_ctrl_c_stops_a_call_whose_arguments_are_still_being_pickled():
    assert run("""
        class Slow:
            def __reduce__(self):
                exec(CTRL_C)
                time.sleep(0.05)
                return dict, ()
        tenant = pyinterp.Interpreter()
        try:
            tenant.call("builtins:exec", "while True: pass", Slow())
        except KeyboardInterrupt:
            [thread.join() for thread in threading.enumerate() if thread.daemon]
            print("stopped")
    """) == (0, "stopped\n", "")


@pytest.mark.parametrize(
    "wait",
    [
        "tenant.exec(CTRL_C + 'time.sleep(1000)')",
        "tenant.submit('builtins:exec', CTRL_C + 'time.sleep(1000)', {}).result()",
        "begin(tenant, 'sleep()'); threading.Timer(0.2, exec, [CTRL_C, {}]).start();"
        "tenant.close(None)",
    ],
    ids=["call", "future", "close"],
)
def test_ctrl_c_ends_a_program_that_waits_for_a_sleeping_tenant(wait):
    status, _, errors = run(f"with pyinterp.Interpreter() as tenant: {wait}")
    assert status == -signal.SIGINT
    assert "KeyboardInterrupt" in errors


def test_fork_warns_and_the_child_can_make_interpreters_of_its_own():
    status, output, errors = run("""
        library = pyinterp.library.Library("host", "DEF", scope="process")
        library.define("answer() -> int")
        library.impl("answer", lambda: 42)
        ASK = "__import__('pyinterp').ops.host.answer()"

        tenant, pool = pyinterp.Interpreter(), pyinterp.InterpreterPool(1)
        tenant.exec("from concurrent.futures import ThreadPoolExecutor as E; threads = E(1)")
        # That thread keeps a state in the main interpreter, and the child reuses its id.
        tenant.eval(f"threads.submit(eval, {ASK!r}, {{}}).result()")
        warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork() == 0:
            for use in (tenant.call, tenant.submit, pool.submit):
                try:
                    use("builtins:int")
                except pyinterp.InterpreterError:
                    print("refused")
            with pyinterp.Interpreter() as own:
                own.exec("from concurrent.futures import ThreadPoolExecutor as E")
                own.exec(f"import time; ask = lambda _: time.sleep(0.01) or {ASK}")
                print(own.eval("set(E(8).map(ask, range(16)))"))
            sys.exit(5)
        print(os.waitstatus_to_exitcode(os.wait()[1]), tenant.eval(ASK))
    """)
    assert (status, output) == (0, "refused\n" * 3 + "{42}\n5 42\n"), errors
    assert "RuntimeWarning" in errors and '"spawn" or "forkserver"' in errors


def test_fork_after_closing_gives_no_warning():
    assert run("""
        pyinterp.Interpreter().close(None)
        warnings.simplefilter("ignore", DeprecationWarning)
        if os.fork():
            print(os.wait()[1])
    """) == (0, "0\n", "")


def test_with_no_memory_left_a_new_interpreter_is_refused_and_the_others_go_on():
    code = """
import resource, threading, pyinterp
old, go, answers = pyinterp.Interpreter(), threading.Event(), []
work = "len([[n] for n in range(100_000)])"
thread = threading.Thread(target=lambda: go.wait() and answers.append(old.eval(work)))
thread.start()
used = int(open("/proc/self/status").read().partition("VmData:")[2].split()[0]) << 10
limits = resource.getrlimit(resource.RLIMIT_DATA)
resource.setrlimit(resource.RLIMIT_DATA, (used, limits[1]))
go.set()
thread.join()
try:
    pyinterp.Interpreter()
except MemoryError as error:
    answers.append(str(error).partition(";")[0])
old.close()
resource.setrlimit(resource.RLIMIT_DATA, limits)
print(answers, pyinterp.Interpreter().eval("1"))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("[100000, 'out of memory for a new interpreter'] 1\n", "")


def test_a_tenant_that_takes_all_memory_leaves_some_to_the_main_interpreter():
    assert run("""
        import resource
        tenant = pyinterp.Interpreter()
        used = int(open("/proc/self/status").read().partition("VmData:")[2].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + (32 << 20), -1))
        try:
            tenant.exec("kept = None\\nwhile True: kept = kept, bytes(400)")
        except Exception:
            print(len([bytes(400) for _ in range(10_000)]), flush=True)
        os._exit(0)
    """)[:2] == (0, "10000\n")
