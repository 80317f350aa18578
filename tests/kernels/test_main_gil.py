"""A tenant's base operators never wait for the main interpreter, not even on their first call."""

import subprocess
import sys

import pytest

# Calls through PyDLL keep the GIL, and the long switch interval stops any thread from taking it.
SCRIPT = """
import ctypes, os, select, struct, sys, threading
{prepare}
import pyinterp

(wait_start, start), (wait_go, go), (wait_done, done) = os.pipe(), os.pipe(), os.pipe()
work = f'''
import os, pyinterp
x = pyinterp.ones(3)
os.write({{start}}, b".")
os.read({{wait_go}}, 1)
x.exp(), x.double().sin(), x**x, x.sigmoid(), x.exp()
os.write({{done}}, b".")
'''
libc = ctypes.PyDLL(None)
watched = ctypes.create_string_buffer(struct.pack("ihh", wait_done, select.POLLIN, 0))
with pyinterp.Interpreter() as tenant:
    thread = threading.Thread(target=tenant.exec, args=[work])
    thread.start()
    os.read(wait_start, 1)
    sys.setswitchinterval(1000)
    libc.write(go, b".", 1)
    finished = libc.poll(watched, 1, 30_000)
    sys.setswitchinterval(0.005)
    thread.join()
assert finished == 1
"""


@pytest.mark.parametrize("prepare", ["", "sys.modules['numpy'] = None"], ids=["numpy", "no numpy"])
def test_a_tenant_computes_while_the_main_gil_is_held(prepare):
    subprocess.run([sys.executable, "-c", SCRIPT.format(prepare=prepare)], check=True, timeout=120)
