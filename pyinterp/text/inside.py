"""What generation and embedding call inside a tenant. Each import here costs every tenant."""

from pyinterp._tenants.current import current_tenant

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def new_instance() -> Any:
    """Of the tenant's own program, which has its replaced weights."""
    model = current_tenant().model
    assert model is not None and model.program is not None
    return model.program.instantiate()
