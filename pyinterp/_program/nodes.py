"""Turns an exported graph's nodes into those of a description."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import literals
from .arguments import Subgraph, argument
from .description import leaves
from .functionalized import call_on_copies
from .module_stacks import stacks_of, with_layers
from .pass_through import passed_through
from .scope import Scope

if TYPE_CHECKING:
    from .description import Body

POSITIONAL = 1
HIGHER_ORDER = "torch.ops.higher_order."


def translate(scope: Scope) -> list[Any]:
    """Adds the nodes of the scope's graph, and returns its outputs."""
    nodes, around = scope.graph["nodes"], scope.stack
    stacks = stacks_of(nodes, around)
    if scope.in_body:
        stacks = with_layers(nodes, stacks, scope.values)
    for node, stack in zip(nodes, stacks, strict=True):
        scope.stack = stack
        _add(scope, node)
    scope.stack = around
    return [scope.read(output) for output in scope.graph["outputs"]]


def _add(scope: Scope, node: Any) -> None:
    args, kwargs = [], {}
    for item in node["inputs"]:
        if item.get("kind") == POSITIONAL or not item["name"]:
            args.append(scope.read(item["arg"]))
        elif item["name"].isidentifier():
            kwargs[item["name"]] = scope.read(item["arg"])
        else:
            raise ValueError(f"{item['name']!r:.200} is not the name of an argument")
    results = [argument(output) for output in node["outputs"]]
    target = node["target"]

    if target == f"{HIGHER_ORDER}auto_functionalized_v2":
        bases = {item["name"]: item["arg"] for item in node["inputs"]}["_all_bases"]
        call_on_copies(scope, args[0], kwargs, argument(bases), results)
    elif target.startswith(HIGHER_ORDER):
        _add_higher_order(scope, target.removeprefix(HIGHER_ORDER), args, kwargs, results)
    else:
        if target == "torch.ops.aten.as_strided.default":
            args[0] = scope.as_exported(args[0], argument(node["inputs"][0]["arg"]))
        scope.call(target, args, kwargs, results)
        for name in passed_through(node, scope.graph["tensor_values"], scope.whole.dropout_copies):
            scope.whole.passed_through.add(scope.values[name])


def _add_higher_order(
    scope: Scope, name: str, args: list[Any], kwargs: dict[str, Any], results: list[Any]
) -> None:
    match name, args:
        case "with_effects", [_, operator, *operands]:
            scope.values[results[0]] = None  # The token keeps calls in order, as they already are.
            scope.call(operator, operands, kwargs, results[1:])
        case "wrap_with_set_grad_enabled", [_, body, *operands]:
            _inline(scope, body, operands, results, scope.autocast)
        case "wrap_with_autocast", [device, dtype, enabled, _, body, *operands]:
            autocast = scope.autocast
            if device == "cpu":
                autocast = enabled and (dtype or literals.dtype(literals.BFLOAT16))
            _inline(scope, body, operands, results, autocast)
        case "cond", [predicate, if_true, if_false, operands]:
            _add_control_flow(scope, "cond", [if_true, if_false], [predicate], 0, operands, results)
        case "while_loop", [test, step, carried, extra]:
            _add_control_flow(scope, name, [test, step], [carried], len(carried), extra, results)
        case "scan", [step, carried, xs, extra]:
            count = len(carried) + len(xs)
            _add_control_flow(scope, name, [step], [carried, xs], count, extra, results)
        case "map_impl", [step, xs, extra]:
            _add_control_flow(scope, "map", [step], [xs], len(xs), extra, results)
        case "auto_functionalized", [operator]:
            raise NotImplementedError(
                f"{operator} is wrapped in the first version of auto_functionalized, which does "
                "not say what it writes to; save the program without run_decompositions()"
            )
        case _:
            raise NotImplementedError(
                f"the graph calls the higher-order operator {name} with {len(args)} arguments, "
                "which is not supported"
            )


def _inline(scope: Scope, body: Subgraph, operands: list[Any], results: Any, autocast: Any) -> None:
    inner = Scope(body.graph, scope)
    inner.autocast = autocast
    for parameter, operand in zip(body.graph["inputs"], operands, strict=True):
        inner.values[argument(parameter)] = operand
    # A wrapper that returns nothing is recorded with one empty result.
    for (_, result), (_, value) in zip(leaves(results), leaves(translate(inner)), strict=False):
        scope.values[result] = value


def _add_control_flow(
    scope: Scope,
    target: str,
    subgraphs: list[Subgraph],
    args: list[Any],
    varying: int,
    extra: list[Any],
    results: list[Any],
) -> None:
    """Each subgraph takes `varying` values that `args` supply, and then `extra`."""
    bodies = [_body(scope, subgraph, varying, extra) for subgraph in subgraphs]
    passed = [operand for operand in extra if _is_computed(operand)]
    names = [name for _, name in leaves(results)]
    if not bodies[-1]["result"]:
        names = []  # It is recorded with one empty result.
    scope.emit(target, [*args, passed], {}, scope.define_all(names))["bodies"] = bodies


def _body(scope: Scope, subgraph: Subgraph, varying: int, extra: list[Any]) -> Body:
    inner = Scope(subgraph.graph, scope, is_body=True)
    names = [argument(parameter) for parameter in subgraph.graph["inputs"]]
    parameters = [inner.define(name) for name in names[:varying]]
    for name, operand in zip(names[varying:], extra, strict=True):
        if _is_computed(operand):
            parameters.append(inner.define(name))
        else:  # A body names a weight itself, so that matmuls and modules know it for one.
            inner.values[name] = operand
    result = [value for _, value in leaves(translate(inner))]
    return {"parameters": parameters, "nodes": inner.nodes, "result": result}


def _is_computed(operand: Any) -> bool:
    return isinstance(operand, bytes) and not operand.startswith(b"@")
