"""From a .pt2 file to a description."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

from pyinterp import _C

from . import literals, symbolic
from .archive import Archive, open_zip
from .arguments import Name, argument
from .conditions import Input, input_checks
from .containers import unflatten
from .description import input_name, leaves, output_name, weight_reference
from .folder import WEIGHTS
from .nodes import translate
from .pass_through import copies_in_dropout, untangle
from .quantized import dequantizing_late
from .scope import Scope
from .stored import read_weights

if TYPE_CHECKING:
    from pyinterp import Tensor

    from . import Program
    from .description import Description, Port

SCHEMA_MAJOR = 8
# For each kind of input that the archive itself supplies, the field that names it there.
STORED = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}


def load_program(path: str | os.PathLike[str] | IO[bytes] | Any) -> Program:
    """Read a .pt2 file that `torch.export.save` wrote. It needs no PyTorch.

    `path` may also be a file opened in binary mode, or an `ExportedProgram`.
    """
    source: Any = path
    if isinstance(source, str | bytes | os.PathLike):
        return load_file(os.fsdecode(source))
    # If the caller has an ExportedProgram, it has imported PyTorch.
    export = sys.modules.get("torch.export")
    if export is not None and isinstance(source, export.ExportedProgram):
        saved = io.BytesIO()
        export.save(source, saved)
        return _load_file(saved, "the exported program")
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        advice = "; from_torch takes a module" if hasattr(source, "forward") else ""
        raise TypeError(
            "load_program takes a path, a file opened in binary mode or an ExportedProgram, "
            f"not {type(source).__name__}{advice}"
        )
    name = getattr(source, "name", None)
    if not (hasattr(source, "seekable") and source.seekable()):
        source = io.BytesIO(source.read())  # A ZIP file is read from its end.
    if isinstance(name, str):
        return _load_file(source, name, os.path.dirname(name))
    return _load_file(source, "the file")


def load_file(
    path: str | os.PathLike[str], edit: Callable[[Description], None] | None = None
) -> Program:
    """`edit` may change the description before the program is built."""
    with open(path, "rb") as file:
        return _load_file(file, os.fspath(path), os.path.dirname(path), edit)


def _load_file(
    file: IO[bytes],
    path: str,
    folder: str | None = None,
    edit: Callable[[Description], None] | None = None,
) -> Program:
    try:
        with open_zip(file) as zipped:
            description = _describe(Archive(zipped), folder)
        if edit:
            edit(description)
        program: Program = _C.build_program(description)
        _C.note_tied_tables(program)
        return program
    except RecursionError:
        raise ValueError(f"{path}: the program is nested too deeply") from None
    except (NotImplementedError, MemoryError) as error:
        raise type(error)(f"{path}: {error}") from None
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{path}: {error}") from None
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: the archive is inconsistent: {cause}") from error


def _describe(archive: Archive, folder: str | None) -> Description:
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
    fields = module.get("treespec_namedtuple_fields", {})
    scope = Scope(graph)
    scope.whole.dropout_copies = copies_in_dropout(model.get("torch_version"))

    weights, given = _read_inputs(scope, signature["input_specs"])
    values = [value for _, value in given]
    parameters = _parameters(call, values, {})
    inputs = []
    for (path, _), (named_path, _), (name, value) in zip(
        leaves(parameters), leaves(_parameters(call, values, fields)), given, strict=True
    ):
        is_literal = not isinstance(value, bytes)
        port = None if is_literal else _port(input_name(named_path), name, value, graph)
        record = None if is_literal else _record(name, graph)
        inputs.append(Input([path, named_path], "" if is_literal else name, value, port, record))
    checks = input_checks(inputs, model["range_constraints"], model.get("guards_code", []))

    returned, state = _read_outputs(scope, signature["output_specs"])
    values = [value for _, value in returned]
    named_result = unflatten(call["out_spec"], values, fields)
    has_names = len(returned) > 1 or isinstance(named_result, dict)
    outputs = [
        _port(output_name(path if has_names else ()), name, value, graph)
        for (path, _), (name, value) in zip(leaves(named_result), returned, strict=True)
    ]
    result = values[0] if len(values) == 1 else unflatten(call["out_spec"], values)
    return {
        "parameters": parameters,
        "inputs": [given.port for given in inputs if given.port],
        "checks": checks,
        "weights": _weights(archive, weights, folder),
        "nodes": dequantizing_late(scope.nodes, values),
        "result": tuple(result) if isinstance(result, list) else result,
        "outputs": outputs,
        "modules": scope.whole.modules.calls,
        "state": state,
        "checkpoint_names": archive.checkpoint_names(),
    }


def _weights(archive: Archive, records: dict[str, Any], folder: str | None) -> dict[str, Tensor]:
    index = archive.weight_index()
    if index is None:
        return archive.tensors(list(records))
    if folder is None:
        raise ValueError(f"its weights are in the {WEIGHTS} beside it, so load it by its path")
    return read_weights(os.path.join(folder, WEIGHTS), index, records)


def _parameters(call: Any, values: list[Any], fields: dict[str, Any]) -> dict[str, Any]:
    positional, named = unflatten(call["in_spec"], values, fields)
    names = call.get("forward_arg_names") or [f"arg{i}" for i in range(len(positional))]
    parameters: dict[str, Any] = dict(zip(names[: len(positional)], positional, strict=True))
    parameters |= named
    for name in parameters:
        if not name.isidentifier():
            raise ValueError(f"{name!r:.200} is not the name of a parameter")
    return parameters


def _read_inputs(scope: Scope, specs: Any) -> tuple[dict[str, Any], list[tuple[Any, Any]]]:
    """The graph's record of each weight, and the name and value of each of the user's inputs."""
    weights, given = {}, []
    for union, spec in zip(scope.graph["inputs"], specs, strict=True):
        kind, content = literals.only_item(spec)
        if kind not in ("user_input", "constant_input", "token", *STORED):
            raise NotImplementedError(f"inputs of the kind '{kind}' are not supported")
        name = argument(union)
        if kind in STORED:
            weight = content[STORED[kind]]
            weights[weight] = scope.graph["tensor_values"].get(name)
            scope.values[name] = weight_reference(weight)
        elif kind == "token":
            scope.values[name] = None
        else:
            given.append((name, scope.define(name) if isinstance(name, Name) else name))
    return weights, given


def _read_outputs(scope: Scope, specs: Any) -> tuple[list[tuple[Any, Any]], list[str]]:
    """Translates the graph. Gives the name and value of each of the user's outputs, and the state.

    A decomposed graph writes to nothing, and returns the new values of what the model wrote to.
    """
    values = translate(scope)
    values = untangle(scope.nodes, values, scope.whole.passed_through, scope.whole.modules.calls)
    returned, state, writes = [], [], {}
    for union, value, spec in zip(scope.graph["outputs"], values, specs, strict=True):
        kind, content = literals.only_item(spec)
        if kind == "user_output":
            returned.append((argument(union), value))
        elif kind == "user_input_mutation":
            writes[scope.values[content["user_input_name"]]] = value
        elif kind in ("buffer_mutation", "parameter_mutation"):
            state.append(content[kind.replace("mutation", "name")])
            writes[weight_reference(state[-1])] = value
        elif kind != "token":
            raise NotImplementedError(f"outputs of the kind '{kind}' are not supported")

    # When two buffers swap, the first write must not spoil the value that the second one needs.
    for target, value in writes.items():
        if value in writes:
            writes[target] = scope.compute("aten::clone", value)
    for target, value in writes.items():
        scope.emit("aten::copy_", [target, value], {}, None)
    return returned, state


# The tables that describe a graph's numbers, each with a number of its type.
_ZEROS = {"sym_int_values": 0, "sym_bool_values": False, "sym_float_values": 0.0}


def _record(name: str, graph: Any) -> Any:
    for table in ("tensor_values", *_ZEROS):
        if name in graph[table]:
            return graph[table][name]
    raise ValueError(f"the graph does not describe its value '{name}'")


def _port(name: str, recorded: Any, value: Any, graph: Any) -> Port:
    port: Port = {"name": name, "value": value, "dtype": None, "shape": [], "example": None}
    if not isinstance(recorded, Name):
        return port
    record = _record(recorded, graph)
    if recorded in graph["tensor_values"]:
        port["dtype"] = literals.dtype(record["dtype"])
        port["shape"] = [symbolic.describe(size) for size in record["sizes"]]
        port["example"] = [symbolic.example(size) for size in record["sizes"]]
    elif (example := symbolic.example(record)) is not None:
        port["example"] = example
    else:  # It depends on data, so only its type is known.
        port["example"] = next(zero for table, zero in _ZEROS.items() if recorded in graph[table])
    return port
