"""Walks over nested tuples, lists and dicts, such as an operator's arguments and results."""

from __future__ import annotations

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


def tree_map_(func: Callable[..., Any], tree: Any, *rests: Any) -> Any:
    """Call `func` on each leaf for its effect, and return `tree` itself."""
    tree_map(func, tree, *rests)
    return tree


def tree_map_only_(types: Any, func: Callable[[Any], Any], tree: Any) -> Any:
    tree_map_only(types, func, tree)
    return tree


def tree_iter(tree: Any) -> Iterable[Any]:
    return iter(tree_leaves(tree))


def arg_tree_leaves(*args: Any, **kwargs: Any) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_all(predicate: Callable[[Any], object], tree: Any) -> bool:
    return all(map(predicate, tree_leaves(tree)))


def tree_any(predicate: Callable[[Any], object], tree: Any) -> bool:
    return any(map(predicate, tree_leaves(tree)))


def tree_all_only(types: Any, predicate: Callable[[Any], object], tree: Any) -> bool:
    return all(predicate(leaf) for leaf in tree_leaves(tree) if isinstance(leaf, types))


def tree_any_only(types: Any, predicate: Callable[[Any], object], tree: Any) -> bool:
    return any(predicate(leaf) for leaf in tree_leaves(tree) if isinstance(leaf, types))
