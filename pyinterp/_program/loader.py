"""From a .pt2 file to a description."""

import json
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pyinterp import _C

from . import literals, symbolic
from .archive import Archive, open_zip
from .description import Names, input_name, leaves, output_name, weight_reference
from .nodes import Name, Scope, argument

if TYPE_CHECKING:
    from . import Program
    from .description import Description, Node, Port

SCHEMA_MAJOR = 8
# For each kind of input that the archive itself supplies, the field that names it there.
STORED = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}


def load(path: str) -> Program:
    try:
        with open_zip(path) as file:
            program: Program = _C.build_program(_describe(Archive(file)))
        return program
    except RecursionError:
        raise ValueError(f"{path}: the program is nested too deeply") from None
    except (NotImplementedError, MemoryError) as error:
        raise type(error)(f"{path}: {error}") from None
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise ValueError(f"{path}: the archive is truncated or damaged ({error})") from None
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: the archive is inconsistent: {cause}") from error


def _describe(archive: Archive) -> Description:
    model = archive.model()
    version = model["schema_version"]
    if version["major"] != SCHEMA_MAJOR:
        raise NotImplementedError(
            f"its schema version is {version['major']}.{version['minor']} (PyTorch "
            f"{model.get('torch_version')}), and this pyinterp reads {SCHEMA_MAJOR}.x"
        )
    module = model["graph_module"]
    graph, signature = module["graph"], module["signature"]
    call = module["module_call_graph"][0]["signature"]
    nodes: list[Node] = []
    scope = Scope(graph, Names(), nodes)

    weights, given = _read_inputs(scope, graph["inputs"], signature["input_specs"])
    positional, named = _unflatten(call["in_spec"], [value for _, value in given])
    names = call.get("forward_arg_names") or [f"arg{i}" for i in range(len(positional))]
    parameters = dict(zip(names[: len(positional)], positional, strict=True)) | named
    for name in parameters:
        if not name.isidentifier():
            raise ValueError(f"{name!r:.200} is not the name of a parameter")
    paths = [path for path, _ in leaves(parameters)]
    inputs = [
        _port(input_name(path), name, value, graph)
        for path, (name, value) in zip(paths, given, strict=True)
        if isinstance(value, bytes)
    ]
    checks = symbolic.shape_checks(inputs, model["range_constraints"])
    checks += symbolic.guard_checks(model.get("guards_code", []), _sources(parameters))

    returned = _read_outputs(scope, graph["outputs"], signature["output_specs"])
    result = _unflatten(call["out_spec"], [value for _, value in returned])
    outputs = [
        _port(output_name(path if len(returned) > 1 or isinstance(result, dict) else ()), *o, graph)
        for (path, _), o in zip(leaves(result), returned, strict=True)
    ]
    if len(returned) == 1:
        result = returned[0][1]
    return {
        "parameters": parameters,
        "inputs": inputs,
        "checks": checks,
        "weights": archive.tensors(weights),
        "nodes": nodes,
        "result": tuple(result) if isinstance(result, list) else result,
        "outputs": outputs,
    }


def _read_inputs(scope: Scope, inputs: Any, specs: Any) -> tuple[list[str], list[tuple[Any, Any]]]:
    """The names of the weights, and for each of the user's inputs its name and its value."""
    weights, given = [], []
    for union, spec in zip(inputs, specs, strict=True):
        kind, content = literals.only_item(spec)
        if kind not in ("user_input", "constant_input", "token", *STORED):
            raise NotImplementedError(f"inputs of the kind '{kind}' are not supported")
        name = argument(union)
        if kind in STORED:
            weights.append(content[STORED[kind]])
            scope.values[name] = weight_reference(weights[-1])
        elif kind == "token":
            scope.values[name] = None
        else:
            given.append((name, scope.define(name) if isinstance(name, Name) else name))
    return weights, given


def _read_outputs(scope: Scope, outputs: Any, specs: Any) -> list[tuple[Any, Any]]:
    """Translates the graph. Gives the name and the value of each output that the user gets."""
    returned = []
    for union, value, spec in zip(outputs, scope.translate(), specs, strict=True):
        kind, content = literals.only_item(spec)
        if kind == "user_output":
            returned.append((argument(union), value))
        elif kind == "user_input_mutation":
            scope.emit("aten::copy_", [scope.values[content["user_input_name"]], value], {}, None)
        elif kind in ("buffer_mutation", "parameter_mutation"):
            raise NotImplementedError(
                "buffer mutation is not supported, because all interpreters share a program's "
                f"tensors: the graph writes to '{content[kind.replace('mutation', 'name')]}'"
            )
        elif kind != "token":
            raise NotImplementedError(f"outputs of the kind '{kind}' are not supported")
    return returned


def _port(name: str, recorded: Any, value: Any, graph: Any) -> Port:
    port: Port = {"name": name, "value": value, "dtype": None, "shape": [], "example": None}
    if not isinstance(recorded, Name):
        return port
    if meta := graph["tensor_values"].get(recorded):
        port["dtype"] = literals.dtype(meta["dtype"])
        port["shape"] = [symbolic.describe(size) for size in meta["sizes"]]
        port["example"] = [symbolic.example(size) for size in meta["sizes"]]
    else:
        numbers = graph["sym_int_values"] | graph["sym_bool_values"] | graph["sym_float_values"]
        port["example"] = symbolic.example(numbers[recorded])
    return port


def _sources(parameters: dict[str, Any]) -> dict[str, Any]:
    """Each way in which a guard may spell an input."""
    sources = {}
    for index, ((name, *keys), value) in enumerate(leaves(parameters)):
        if not isinstance(value, bytes):
            continue
        inside = "".join(f"[{key!r}]" for key in keys)
        star, _, position = name.rpartition("_")  # Export names *args as args_0, args_1.
        for spelling in (f"L[{star!r}][{position}]", f"L['kwargs'][{name!r}]", f"L[{name!r}]"):
            sources[spelling + inside] = value
        sources[f"L['flat_args'][{index}]"] = value
    return sources


def _unflatten(spec: str, values: list[Any]) -> Any:
    """Puts values into the nested containers that a serialised pytree describes."""

    def build(node: Any, remaining: Iterator[Any]) -> Any:
        if node["type"] is None:
            for value in remaining:
                return value
            raise ValueError("the signature has more values than the graph")
        children = [build(child, remaining) for child in node["children_spec"]]
        if (keys := _keys(node)) is not None:
            return dict(zip(keys, children, strict=True))
        return children if node["type"] == "builtins.list" else tuple(children)

    return build(json.loads(spec)[1], iter(values))


def _keys(node: Any) -> list[Any] | None:
    """The keys of a dict, or the fields of a dataclass or of a transformers output."""
    context = node["context"]
    if not isinstance(context, str) or not context.startswith("["):
        return None
    keys: list[Any] = json.loads(context)
    if keys and isinstance(keys[0], list):  # A dataclass lists its None fields second.
        keys = keys[0]
    plain = all(isinstance(key, str | int) for key in keys)
    return keys if plain and len(keys) == len(node["children_spec"]) else None
