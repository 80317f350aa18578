"""Every Python function that C++ calls by name. Each is imported on first use."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HOMES = {
    "describe_error": "_interpreters.errors:describe",
    "rebuild_error": "_interpreters.errors:rebuild",
    "simplify": "_interpreters.crossing:simplify",
    "unpickle": "_interpreters.pickling:loads",
    "resolve": "_interpreters.inside:resolve",
    "run_rule": "_dispatch.modes:_run_rule",
    "run_subclasses": "_dispatch.modes:_run_subclasses",
    "fork_module": "_interpreters:fork",
    "deploy_module": "_tenants:deploy",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = HOMES[name].partition(":")
    return getattr(__import__(f"pyinterp.{module}", fromlist=[attribute]), attribute)
