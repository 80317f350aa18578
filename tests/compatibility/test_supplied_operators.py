"""Release 0.1.0 lacked these operators, and told users to define them in a tenant's file."""

import pytest

import pyinterp

HISTC = "histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor"
X = pyinterp.tensor([1.0, 2.0])

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("key", ["CPU", "CompositeExplicitAutograd", ""])
def test_a_library_may_supply_an_operator_that_is_now_built_in(key):
    program = pyinterp.trace_program(lambda x: pyinterp.ops.aten.histc(x, 2), X)
    with pyinterp.Interpreter() as tenant, pyinterp.Interpreter() as other:
        tenant.exec(f"""
            import warnings, pyinterp
            warnings.simplefilter("error")
            library = pyinterp.library.Library("aten", "FRAGMENT")
            library.define({HISTC!r})
            library.impl("histc", lambda x, *options: x * 10, {key!r})
        """)
        assert tenant.call(program, X).tolist() == [10, 20]
        assert other.call(program, X).tolist() == [1, 1]
        with pytest.raises(RuntimeError, match="already defined"):
            tenant.exec(f"library.define({HISTC!r})")
        tenant.exec("library._destroy()")
        assert tenant.call(program, X).tolist() == [1, 1]


def test_so_may_a_custom_op():
    with pyinterp.Interpreter() as tenant:
        tenant.exec("""
            import pyinterp
            from pyinterp import Tensor

            @pyinterp.library.custom_op("transformers::grouped_mm_fallback", mutates_args=())
            def grouped(x: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
                return x * 3
        """)
        result = tenant.call(pyinterp.ops.transformers.grouped_mm_fallback, X, X, X)
        assert result.tolist() == [3, 6]


def test_a_definition_with_other_types_is_refused():
    library = pyinterp.library.Library("aten", "FRAGMENT")
    with pytest.raises(RuntimeError, match="already defined"):
        library.define("histc(Tensor self) -> Tensor")
