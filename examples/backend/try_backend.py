"""Usage: python try_backend.py build/libtoy_backend.so"""

import sys

import pyinterp

pyinterp.ops.load_library(sys.argv[1])
loops_run = pyinterp.ops.toy.loops_run

x = pyinterp.full((3,), -2.0, device="toy")
print("main:  ", x.abs().tolist(), "after", loops_run(), "loop")

with pyinterp.Interpreter() as tenant:
    tenant.prepare_main(x=x)
    tenant.exec("""
        import pyinterp
        pyinterp.override("aten::abs", key="OverridePrivateUse1")(lambda base, x: x.clone())
    """)
    print("tenant:", tenant.eval("x.abs().tolist()"), "after", loops_run(), "loop")
    print("main:  ", x.abs().tolist(), "after", loops_run(), "loops")
