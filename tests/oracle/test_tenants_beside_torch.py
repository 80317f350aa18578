"""Tenants in a process that also has PyTorch."""

from .folders import run_with_torch

SCRIPT = """
import contextlib, io, json, os, sys
import torch, pyinterp
from pyinterp.cli import main

os.chdir(sys.argv[1])

class Bessel(torch.nn.Module):
    def forward(self, x):
        return x, torch.special.bessel_j0(x)

x = torch.tensor([1.0, 2.0])
torch.export.save(torch.export.export(Bessel(), (x,)), "model.pt2")
with open("x.json", "w") as file:
    json.dump({"x": x.tolist()}, file)
command = "run model.pt2 --input x.json --tenant a --output out".split()
with contextlib.redirect_stderr(io.StringIO()) as errors:
    assert main(command) == 1
assert "aten::special_bessel_j0" in errors.getvalue() and "--host-torch" in errors.getvalue()
assert main([*command, "--host-torch"]) == 0
assert pyinterp.load_weights("out/a.npz")["output_1"].tolist() == Bessel()(x)[1].tolist()

with open("address.py", "w") as file:
    file.write("load = dict\\ndef forward(weights, past): return past[0].data_ptr(), past[0] * 2")
with pyinterp.Tenant(pyinterp.load_model("address.py")) as tenant:
    address, twice = tenant.run(past=[x]).values()
assert address.item() != x.data_ptr() and twice.tolist() == [2, 4]
"""


def test_run_borrows_missing_operators_and_a_tenant_gets_a_copy_of_its_tensors(tmp_path):
    run_with_torch("-c", SCRIPT, tmp_path)
