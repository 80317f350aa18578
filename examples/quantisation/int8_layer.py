"""A tenant that runs in int8 only the modules that its param `where` names."""

import pyinterp

pyinterp.recipes.precision("int8", where=pyinterp.current_tenant().params["where"])
