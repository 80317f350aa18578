"""Walks over nested tuples, lists and dicts, such as an operator's arguments and results."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any) -> Any:
    """A tree of the same form, with `func(leaf, *the same leaf of each of rests)` for each leaf."""
    kind = type(tree)
    if kind is dict:
        return {key: tree_map(func, tree[key], *(rest[key] for rest in rests)) for key in tree}
    is_named = isinstance(tree, tuple) and hasattr(kind, "_fields")
    if kind not in (tuple, list) and not is_named:
        return func(tree, *rests)
    items = [tree_map(func, *each) for each in zip(tree, *rests, strict=True)]
    return kind(*items) if is_named else kind(items)


def tree_map_only(types: Any, func: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map` for the leaves of a type or a tuple of types, or those that a predicate picks."""
    picks = types if callable(types) and not isinstance(types, type) else None
    return tree_map(
        lambda leaf: func(leaf) if (picks(leaf) if picks else isinstance(leaf, types)) else leaf,
        tree,
    )


def tree_flatten(tree: Any) -> tuple[list[Any], Any]:
    """The leaves, and the form that `tree_unflatten` needs to put them back."""
    leaves: list[Any] = []
    return leaves, tree_map(leaves.append, tree)


def tree_leaves(tree: Any) -> list[Any]:
    return tree_flatten(tree)[0]


def tree_unflatten(leaves: Iterable[Any], treespec: Any) -> Any:
    left = list(leaves)[::-1]
    if len(left) != (expected := len(tree_leaves(treespec))):
        raise ValueError(f"the tree has {expected} leaves, and {len(left)} were given")
    return tree_map(lambda _: left.pop(), treespec)
