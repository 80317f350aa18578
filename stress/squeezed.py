"""The process of the `shortage` scenario: memory goes and comes back while tenants start and serve.

Any request or start may fail meanwhile, but no answer may be wrong, and afterwards all must work.
It prints how many answers it checked, and how many requests and starts failed.
"""

import errno
import random
import resource
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import pyinterp
from pyinterp.nn.functional import linear
from scenarios.engine import FOLDERS, steer

WIDTH, ROWS, SQUEEZES = 128, 512, 12
SPARE_MB = (0, 0, 1, 4, 16, 48)
LIMITS = {resource.RLIMIT_DATA: "VmData", resource.RLIMIT_AS: "VmSize"}
FILE = """
import pyinterp
by = pyinterp.current_tenant().params["by"]
pyinterp.after("aten::relu", lambda y, *_: y * len([object() for _ in range(5000 * by)]))
"""


def squeeze(rng: random.Random) -> None:
    kind = rng.choice(list(LIMITS))
    status = Path("/proc/self/status").read_text()
    used = int(status.partition(f"{LIMITS[kind]}:")[2].split()[0]) << 10
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (used + (rng.choice(SPARE_MB) << 20), before[1]))
    try:
        time.sleep(rng.uniform(0.01, 0.2))
    finally:
        resource.setrlimit(kind, before)
    time.sleep(rng.uniform(0, 0.1))


def tokens_of(tenant: pyinterp.Tenant) -> list[int]:
    pieces = tenant.generate([*range(40)], max_new_tokens=8, ignore_eos=True)
    return [piece.token for piece in pieces]


def main(seed: int, folder: str) -> None:
    weight, x = pyinterp.eye(WIDTH).freeze(), pyinterp.ones(ROWS, WIDTH)
    model = pyinterp.load_model(pyinterp.trace_program(lambda x: linear(x, weight).relu(), x))
    file = Path(folder, "scaled.py")
    file.write_text(FILE)
    right, wrong, failed, stop = [], [], [], threading.Event()

    def start(by: int) -> pyinterp.Tenant:
        return pyinterp.Tenant(model, file=file, params={"by": by})

    def ask(tenant: pyinterp.Tenant, by: int) -> None:
        y = tenant.run(x=x)["output"]
        (right if y.min().item() == y.max().item() == 5000 * by else wrong).append(by)

    def start_and_ask() -> None:
        with start(9) as tenant:
            ask(tenant, 9)

    def generate(tenant: pyinterp.Tenant, expected: list[int]) -> None:
        (right if tokens_of(tenant) == expected else wrong).append(tenant.name)

    def repeat(step: Callable[..., None], *arguments: object) -> None:
        while not stop.is_set():
            try:
                step(*arguments)
            except (MemoryError, RuntimeError, OSError) as error:
                # A tenant's set-up imports modules, and passes on what that raises.
                if isinstance(error, OSError) and f"[Errno {errno.ENOMEM}]" not in str(error):
                    raise
                failed.append(type(error))
                time.sleep(0.002)

    tenants = {by: start(by) for by in (1, 2, 3)}
    steps = [(ask, tenant, by) for by, tenant in tenants.items()] + [(start_and_ask,)] * 2
    with tarfile.open(FOLDERS) as archive:
        archive.extractall(folder)
    decoder = pyinterp.load_model(Path(folder, "llama"))
    speakers = [pyinterp.Tenant(decoder), pyinterp.Tenant(decoder, setup=steer)]
    generations = [(generate, tenant, tokens_of(tenant)) for tenant in speakers]
    steps += generations * 2
    threads = [threading.Thread(target=repeat, args=step) for step in steps]
    for thread in threads:
        thread.start()
    rng = random.Random(seed)
    for _ in range(SQUEEZES):
        squeeze(rng)
    stop.set()
    for thread in threads:
        thread.join()
    for by, tenant in tenants.items():
        ask(tenant, by)
        tenant.close()
    for step, *arguments in generations:
        step(*arguments)
    start_and_ask()
    assert not wrong, f"{len(wrong)} wrong answers"
    print(len(right), len(failed))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]), folder)
