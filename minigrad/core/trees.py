"""Nested lists, tuples, dicts and dataclasses. Anything else is a leaf."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from types import NoneType
from typing import Any

import numpy as np

_LEAVES = {np.ndarray, np.float64, np.float32, np.int64, float, int, NoneType}  # the commonest


def children(tree: Any) -> dict[Any, Any] | None:
    """The items of a branch, by position, key or name. A leaf has None."""
    kind = type(tree)
    if issubclass(kind, (tuple, list)):
        return dict(enumerate(tree))
    if issubclass(kind, dict):
        return tree
    if hasattr(kind, "__dataclass_fields__") and not callable(tree):  # which a module is
        return {field.name: getattr(tree, field.name, None) for field in dataclasses.fields(tree)}
    return None


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function(leaf)` for each leaf."""
    kind = type(tree)
    if kind in _LEAVES:
        return function(tree)
    if issubclass(kind, (tuple, list)):
        items = [mapped(function, item) for item in tree]
        return kind(*items) if kind is not tuple and hasattr(kind, "_fields") else kind(items)
    if (branches := children(tree)) is None:
        return function(tree)
    twin, put = (tree.copy(), kind.__setitem__) if branches is tree else (copy.copy(tree), None)
    for key, item in branches.items():
        (put or object.__setattr__)(twin, key, mapped(function, item))  # it may be frozen
    return twin


def located(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf in order, after the subscripts that lead to it, such as `[0]['w']`."""
    if (branches := children(tree)) is None:
        yield path, tree
    for key, item in (branches or {}).items():
        step = f"[{key!r}]" if isinstance(tree, (tuple, list, dict)) else f".{key}"
        yield from located(item, path + step)


def leaves(tree: Any) -> list[Any]:
    """The leaves, in order."""
    if type(tree) is not tuple and type(tree) is not list:
        if type(tree) in _LEAVES or (branches := children(tree)) is None:
            return [tree]
        tree = branches.values()
    return [leaf for item in tree for leaf in leaves(item)]


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """The same nesting, with these leaves in place of its own."""
    remaining = iter(new_leaves)
    return mapped(lambda _: next(remaining), tree)


def matched(tree: Any, other: Any, name: str, wildcard: Any = NoneType) -> list[Any]:
    """What `other` holds at the place of each leaf of `tree`. A wildcard stands for all below."""
    if (ours := children(tree)) is None or isinstance(other, wildcard):
        return [other] * len(leaves(tree))
    theirs = children(list(other) if getattr(other, "ndim", 0) else other)
    if theirs is None or theirs.keys() != ours.keys():
        is_list = isinstance(tree, (tuple, list))
        wanted = (
            f"a list or tuple of {len(ours)} items"
            if is_list
            else f"a dict with the keys {list(ours)}"
        )
        raise ValueError(f"{name} must have {wanted} here")
    return [leaf for key in ours for leaf in matched(ours[key], theirs[key], name, wildcard)]
