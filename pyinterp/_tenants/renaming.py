"""Finding a file's tensors among a model's weights, whose names may have another prefix.

An export of `Wrapper(model)` has `model.encoder.layer.0...` where a file saved from `model` has
`encoder.layer.0...`, and a file saved from a model with a head has `bert.encoder.layer.0...`.

The shape of a name cannot tell such a prefix from a part of the model: `bert.` and `decoder.` look
alike. So a word is dropped from the file's names only if something shows that it is no other part.
"""

import difflib
import re
from collections.abc import Collection

from pyinterp import Program
from pyinterp._errors import UsageError

# What libraries call the attribute that holds a whole model.
_WHOLE_MODEL = re.compile(r"(base_|auto_)?model|module|_orig_mod|transformer|backbone|\w*berta?")


def model_names(
    given: Collection[str], known: Collection[str], what: str, program: Program | None = None
) -> dict[str, str]:
    """For each of `given`, its name in `known`, or the one that a checkpoint has it under."""
    try:
        return _with_same_prefix(given, known, what, program)
    except UsageError:
        if not (saved := _checkpoint_names(program)):
            raise
        ours = {saved.get(name, name): name for name in known}
        found = _with_same_prefix(given, ours, what, program)
        return {theirs: ours[name] for theirs, name in found.items()}


def _checkpoint_names(program: Program | None) -> dict[str, str]:
    try:
        return program._part("checkpoint_names") if program else {}
    except ValueError:  # Only a program from a file has that part.
        return {}


def _with_same_prefix(
    given: Collection[str], known: Collection[str], what: str, program: Program | None
) -> dict[str, str]:
    classes = {module.path: module.type for module in program.modules} if program else {}
    by_ending: dict[str, list[str]] = {}  # the prefixes that make an ending into a known name
    for name in known:
        for prefix in _prefixes(name):
            by_ending.setdefault(name.removeprefix(prefix), []).append(prefix)
    for dropped in _droppable(given):
        found = {
            name: [
                prefix
                for prefix in by_ending.get(name.removeprefix(dropped), [])
                if _may_stand_for(dropped, classes.get(prefix.removesuffix("."), ""))
            ]
            for name in given
        }
        added = {prefix for prefixes in found.values() for prefix in prefixes}
        fitting = sorted(p for p in added if all(p in prefixes for prefixes in found.values()))
        if len(fitting) > 1 and fitting[0] != "":
            raise UsageError(
                f"{what}: its tensors fit the model in several places, under "
                f"{fitting[0]!r} and {fitting[1]!r}"
            )
        if fitting:
            return {name: fitting[0] + name.removeprefix(dropped) for name in given}
        if added:  # Some fit, so this is the place, and dropping more would only find a wrong one.
            best = max(sorted(added), key=lambda p: sum(p in each for each in found.values()))
            raise _unmatched([name for name in given if best not in found[name]], known, what)
    if given:
        raise _unmatched(list(given), known, what)
    return {}


def _may_stand_for(prefix: str, class_name: str) -> bool:
    """Whether a file's prefix can mean a module of this class, as `gpt_neox.` a GPTNeoXModel."""
    return all(
        _WHOLE_MODEL.fullmatch(word)
        or re.search(rf"(?=[A-Z])(?i:{re.escape(word.replace('_', ''))})(?![a-z])", class_name)
        for word in prefix.split(".")[:-1]
    )


def _prefixes(name: str) -> list[str]:
    """For "a.b.c": "", "a." and "a.b."."""
    return ["", *(name[: i + 1] for i, letter in enumerate(name) if letter == ".")]


def _droppable(names: Collection[str]) -> list[str]:
    """The prefixes that all the names have, shortest first.

    A layer's number is never dropped, and nor is the module that a weight belongs to.
    """
    prefixes = []
    for prefix in _prefixes(next(iter(names), "")):
        shared = all(name.startswith(prefix) and "." in name[len(prefix) :] for name in names)
        if prefix and (not shared or prefix.split(".")[-2].isdigit()):
            break
        prefixes.append(prefix)
    return prefixes


def _unmatched(names: list[str], known: Collection[str], what: str) -> UsageError:
    close = difflib.get_close_matches(names[0], known, n=1)
    return UsageError(
        f"{what}: {names[0]!r} matches no weight of the model"
        + (f", and nor do {len(names) - 1} more" if len(names) > 1 else "")
        + (f"; the closest is {close[0]!r}" if close else "")
    )
