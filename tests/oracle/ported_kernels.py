"""A file of kernels that runs on the package named by its argument, and prints what it saw."""

import importlib
import sys
import warnings

torch = importlib.import_module(sys.argv[1])
if sys.argv[1] == "torch":
    from torch._C import DispatchKey
    from torch.utils._python_dispatch import TorchDispatchMode
else:
    from pyinterp import DispatchKey, TorchDispatchMode

warnings.simplefilter("ignore")
Library, ops = torch.library.Library, torch.ops
x = torch.tensor([-1.0, 2.0])


def attempt(function, *args):
    try:
        print(function(*args))
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        print(next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins").__name__)


def echo(*args, **kwargs):
    print(args[1:], kwargs)
    return args[0] + 1


lib = Library("demo", "DEF")
attempt(lib.define, "f.o(Tensor x, int a=1, float b=2.0, *, str c='c', int[2] d=1) -> Tensor")
attempt(ops.demo.f, x)
lib.impl("f.o", echo, "CPU")
for args, kwargs in [
    ((), {}),
    ((1, 3), {}),
    ((2, 2), {"c": "c"}),
    ((), {"b": 5, "d": [1, 2], "c": "e"}),
]:
    print(ops.demo.f(x, *args, **kwargs).tolist())
print(
    ops.demo.f,
    repr(ops.demo.f.o),
    ops.demo.f.o.name(),
    ops.demo.f.overloads(),
    ops.demo.f.o._schema,
)

for arguments in [("demo", "DEF"), ("demo", "X"), ("prim", "DEF"), ("aten", "DEF")]:
    attempt(Library, *arguments)
attempt(lib.define, "f.o(Tensor x) -> Tensor")
attempt(lib.define, "other::g() -> ()")
attempt(Library("demo", "IMPL").define, "g() -> ()")
for arguments in [
    ("f.o", 3),
    (3, echo),
    (ops.demo.f, echo),
    ("aten::abs", echo),
    ("f.o", echo, "Nothing"),
]:
    attempt(lib.impl, *arguments)
attempt(lib.fallback, echo, "CPU")
attempt(torch.library.fallthrough_kernel)
attempt(torch.library.define, "g", "() -> ()")

aten = Library("aten", "IMPL")
under = torch.library.get_kernel("aten::neg", "CPU")
aten.impl("neg", lambda keys, x: under.call_boxed(keys, x) + 10, "CPU", with_keyset=True)


def autograd(keys, x):
    print(keys.highestPriorityTypeId(), keys.has(DispatchKey.CPU))
    return ops.aten.neg.default.redispatch(type(keys)(DispatchKey.CPU), x) * 2


aten.impl("neg", autograd, "AutogradCPU", with_keyset=True)
print(x.neg().tolist())
aten.impl("mm", torch.library.fallthrough_kernel, "AutocastCPU")
square = torch.ones(2, 2)
with torch.autocast("cpu", dtype=torch.bfloat16):
    print(square.mm(square).dtype is torch.float32, square.matmul(square).dtype is torch.bfloat16)
aten._destroy()
print(x.neg().tolist())


@torch.library.custom_op("demo::fill", mutates_args=["out"])
def fill(out: torch.Tensor, values: list[int], scale: float = 0.5, *, name: str = "a") -> None:
    out.copy_(torch.tensor(values) * scale)


out = torch.zeros(2)
print(fill(out, [2, 4]), out.tolist(), ops.demo.fill.default._schema, fill)


class Log(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        print(func, [each for each in args if not isinstance(each, torch.Tensor)], sorted(kwargs))
        return func(*args, **kwargs)


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        print("wrapper", func, [each.__name__ for each in types])
        return cls(
            func(*[each.inner if isinstance(each, cls) else each for each in args], **kwargs)
        )


with Log():
    torch.nn.functional.linear(square, square, x).add(1, alpha=2).softmax(-1)
    fill(out, [1, 1])
print(torch.nn.functional.linear(Wrapper(square), square, x).inner.tolist())
