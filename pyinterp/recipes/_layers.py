"""What each layer of a program calls, and so where an adapter's hooks go."""

from pyinterp import Program
from pyinterp._program.description import leaves, weight_reference
from pyinterp._program.ties import replaced_weights
from pyinterp.recipes._adapter import EMBEDDING

_MATMULS = {"aten::linear", "aten::addmm", "aten::mm", "aten::bmm", "aten::matmul"}
_CHECKS = {"sym_size", "_assert_scalar", "_assert_tensor_metadata"}
# What a layer or a decomposition puts around the matmul. None of it scales the result.
_AROUND_MATMULS = {
    *"view _unsafe_view reshape permute t expand clone squeeze unsqueeze alias".split(),
    *"numpy_T mT transpose contiguous add add_".split(),
    *_CHECKS,
}


def module_of(weight_name: str) -> str:
    return weight_name.rpartition(".")[0]


class Layers:
    """It reads the whole graph, so keep one for each model. Refusals are ValueErrors."""

    def __init__(self, program: Program) -> None:
        exported = program._part("weights")  # It outlives the tenant whose weights these may be.
        self._program = program.with_weights({n: exported[n] for n in replaced_weights(program)})
        calls = program._part("modules")
        self._types = {call["path"]: call["type"].rpartition(".")[2] for call in calls}
        self._operators: dict[str, set[str]] = {}
        self._read: set[bytes] = set()
        self._outputs_of: dict[str, list[str]] = {}
        pending = [(node, None) for node in program._part("nodes")]
        while pending:
            node, outer = pending.pop()
            index = outer if node.get("module") is None else node["module"]
            if index is not None and "::" in node["target"]:
                self._operators.setdefault(calls[index]["path"], set()).add(node["target"])
            self._read.update(
                name for name in _names([node["args"], node["kwargs"]]) if name.startswith(b"@")
            )
            pending += [
                (inner, index) for body in node.get("bodies", ()) for inner in body["nodes"]
            ]

    def uses(self, weight_name: str) -> bool:
        # A tied weight may be read under its other name.
        return weight_reference(weight_name) in self._read or module_of(weight_name) in self._types

    def is_conv1d(self, module: str) -> bool:
        return self._types.get(module) == "Conv1D"

    def is_embedding(self, module: str) -> bool:
        return EMBEDDING in self._operators.get(module, ())

    def operator_of(self, module: str) -> str:
        """The operator that applies a layer's weight."""
        if module not in self._operators:
            raise ValueError("is not supported: the model reads its weight but never calls it")
        operators, kind = self._operators[module], self._types[module]
        if "aten::linear" in operators:
            return "aten::linear"
        if EMBEDDING in operators:
            # PEFT scales the update of such a class as the class scales its rows.
            scaling = {"mul", "to", "_to_copy"} if "Scaled" in kind else set()
            main, allowed = {EMBEDDING}, _CHECKS | scaling
        else:
            main, allowed = operators & _MATMULS, _AROUND_MATMULS
        stems = {name.partition("::")[2].partition(".")[0] for name in operators - main}
        if len(main) != 1 or not stems <= allowed:
            raise ValueError(
                f"is not supported: it is not one matmul or embedding, but a {kind} that calls "
                f"{', '.join(sorted(operators))}"
            )
        return main.pop()

    def resized_with(self, module: str, outputs: int) -> list[str]:
        """The program's outputs whose last size is this layer's number of `outputs`.

        It refuses the layer unless all that follows it works with another number.
        """
        if module in self._outputs_of:
            return self._outputs_of[module]
        paths = [call["path"] for call in self._program._part("modules")]
        reached: set[bytes] = set()
        for node in self._program._part("nodes"):
            operands = [node["args"], node["kwargs"]]
            names, target = _names(operands), node["target"]
            is_inside = node.get("module") is not None and paths[node["module"]] == module
            if names & reached:
                sizes = [value for path, value in leaves(operands) if len(path) > 2]
                has_weight = any(name.startswith(b"@") for name in names)
                if target in _MATMULS or "bodies" in node or has_weight or outputs in sizes:
                    raise ValueError(
                        f"cannot have another number of outputs: the model's {target} needs "
                        f"{outputs}. Only a last layer can, in a program that was not decomposed"
                    )
            elif not (is_inside and target in _MATMULS):
                continue
            if not target.startswith("aten::sym_size"):
                reached |= _names(node["results"])
        self._outputs_of[module] = [
            port["name"]
            for port in self._program._part("outputs")
            if _names(port["value"]) & reached and list(port["shape"][-1:]) == [outputs]
        ]
        return self._outputs_of[module]


def _names(operands: object) -> set[bytes]:
    return {value for _, value in leaves(operands) if isinstance(value, bytes)}
