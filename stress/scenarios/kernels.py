"""The vector loops, fused paths and the thread pool, at odd sizes and under load.

One tenant computes on one thread, and another on as many as the pool gives. Their bits must agree.
"""

import pyinterp
from pyinterp import _C, Tensor
from pyinterp.nn import functional as F

TYPE_CHECKING = False
if TYPE_CHECKING:
    import random
    from collections.abc import Callable

    from scenarios.driver import Run, Step, Tenant
    from scenarios.signing import Checker

FLOATS = [pyinterp.float32, pyinterp.float64, pyinterp.bfloat16, pyinterp.float16]
INTEGERS = [pyinterp.uint8, pyinterp.int16, pyinterp.int32, pyinterp.int64]
PRECISIONS = [None, "int8", "bf16"]


def elementwise(rows: int, columns: int) -> list[Tensor]:
    results = []
    for dtype in FLOATS + INTEGERS:
        x, y = (pyinterp.rand(2, rows, columns) * 9 + 1).to(dtype)
        results += [x + y, x - y[0], x * 3, x / y, x < y, x == y, pyinterp.maximum(x, y), x.abs()]
        results += [pyinterp.where(x > y, x, y), x.clamp(2, 5), x.t().contiguous(), x[:, ::2] * 2]
        results += [x.sum(0), x.sum(1), x.amax(0), x.amin(1), x.argmax(1), (x > y).any(1)]
    return results


def activations(rows: int, columns: int) -> list[Tensor]:
    results = []
    for dtype in FLOATS:
        x = pyinterp.randn(rows, columns).to(dtype)
        results += [F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.relu(x), x.sigmoid()]
        results += [F.elu(x), F.softplus(x), x.erf(), x.softmax(1), x.log_softmax(1), x.var(1)]
        results += [F.layer_norm(x, [columns], x[0], x[1]), F.rms_norm(x, [columns], x[0])]
    return results


def products(rows: int, columns: int) -> list[Tensor]:
    results = []
    for dtype in FLOATS:
        x = pyinterp.randn(rows, columns).to(dtype)
        weight = pyinterp.randn(rows + 16, columns).to(dtype).freeze()
        heads = x.expand(1, 2, rows, columns)
        results += [F.linear(x, weight), F.linear(x[:1], weight), x @ x.t(), x.t() @ x, x @ x[0]]
        results += [F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)]
    return results


def images(rows: int, columns: int) -> list[Tensor]:
    x = pyinterp.randn(1, 5, rows + 2, columns // 4 + 3)
    results = []
    for image in (x, x.contiguous(memory_format=pyinterp.channels_last)):
        results += [F.conv2d(image, pyinterp.randn(19, 5, 3, 3).freeze(), padding=1)]
        results += [F.conv2d(image, pyinterp.randn(5, 1, 3, 3).freeze(), stride=2, groups=5)]
        results += [F.max_pool2d(image, 2), F.avg_pool2d(image, 2)]
    return results


def large_product(rows: int, columns: int) -> list[Tensor]:
    """Enough work for the pool to help."""
    x = pyinterp.randn(rows + 32, 512)
    return [F.linear(x, LARGE_WEIGHT)]


LARGE_WEIGHT = (pyinterp.arange(512 * 520.0).view(520, 512) % 17 - 8).freeze()


def bits(tensors: list[Tensor]) -> list[int]:
    # Python's hash of bytes is the same in every interpreter of a process.
    return [hash(bytes(memoryview(each.to(pyinterp.float64).contiguous()))) for each in tensors]


def compute(
    case: Callable[..., list[Tensor]], seed: int, precision: str | None, *args: object
) -> list[int]:
    pyinterp.manual_seed(seed)
    if precision is None:
        return bits(case(*args))
    with pyinterp.recipes.precision(precision):
        return bits(case(*args))


def fused(program: pyinterp.Program, like: Tensor) -> list[Tensor]:
    before = _C.fused_nodes()
    result = program((pyinterp.rand(like.shape) * 200).to(like.dtype))
    assert _C.fused_nodes() > before, "the program took no fused path"
    return [result]


def traced_programs() -> list[tuple[pyinterp.Program, Tensor]]:
    """A transformer and a residual block, each with an example of its input."""
    from pyinterp.demo import model

    weights = {name: weight.freeze() for name, weight in model.load().items()}
    filters = pyinterp.randn(8, 8, 3, 3).freeze()
    statistics = [(pyinterp.rand(8) + 0.5).freeze() for _ in range(4)]

    def residual(x: Tensor) -> Tensor:
        y = F.batch_norm(F.conv2d(x, filters, padding=1), *statistics)
        result: Tensor = F.relu(F.conv2d(F.relu(y), filters, padding=1) + x)
        return result

    tokens, image = pyinterp.ones(1, 7, dtype=pyinterp.int64), pyinterp.ones(1, 8, 9, 11)
    transformer = pyinterp.trace_program(lambda ids: model.forward(weights, ids), tokens)
    return [(transformer, tokens), (pyinterp.trace_program(residual, image), image)]


def start(run: Run, interpreters: int) -> None:
    import itertools

    def compare(alone: Tenant, helped: Tenant, share: list[tuple[object, str | None]]) -> Step:
        def step(rng: random.Random, check: Checker) -> None:
            what, precision = next(turns)
            case: object
            if isinstance(what, tuple):
                case, args = fused, what
            else:
                case, args = what, (rng.randrange(2, 20), rng.randrange(1, 70))
            call = compute, case, rng.getrandbits(32), precision, *args
            expected = alone.interpreter.call(*call)
            for index, got in enumerate(helped.interpreter.call(*call)):
                check.equal(f"result {index} of {call[1:]}", got, expected[index])

        turns = itertools.cycle(share)
        return step

    programs = traced_programs()
    turns: list[tuple[object, str | None]] = [(elementwise, None), (activations, None)]
    turns += itertools.product([products, images, large_product, *programs], PRECISIONS)
    pairs = max(interpreters // 2, 1)
    for index in range(pairs):
        alone, helped = run.tenants(2, signing=False)
        alone.interpreter.call(pyinterp.set_num_threads, 1)
        share = turns[index::pairs]
        run.spawn(compare(alone, helped, share), least=len(share))
