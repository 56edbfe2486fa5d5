"""Nested lists, tuples and dicts. Anything else is a leaf."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function(leaf)` for each leaf."""
    kind = type(tree)
    if issubclass(kind, (tuple, list)):
        items = [mapped(function, item) for item in tree]
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    if issubclass(kind, dict):
        result = tree.copy()
        result.update({key: mapped(function, item) for key, item in tree.items()})
        return result
    return function(tree)


def located(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf in order, after the subscripts that lead to it, such as `[0]['w']`."""
    if not issubclass(type(tree), (tuple, list, dict)):
        yield path, tree
        return
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield from located(item, f"{path}[{key!r}]")


def leaves(tree: Any) -> list[Any]:
    """The leaves, in order."""
    if not issubclass(type(tree), (tuple, list, dict)):
        return [tree]
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def rebuilt(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """The same nesting, with these leaves in place of its own."""
    remaining = iter(new_leaves)
    return mapped(lambda _: next(remaining), tree)


def matched(tree: Any, other: Any, name: str) -> list[Any]:
    """What `other` holds at the place of each leaf of `tree`. None stands for all beneath it."""
    if not issubclass(type(tree), (tuple, list, dict)):
        return [other]
    if other is None:
        return [None] * len(leaves(tree))
    if isinstance(tree, dict):
        if not isinstance(other, dict) or other.keys() != tree.keys():
            raise ValueError(f"{name} must have a dict with the keys {list(tree)} here")
        pairs: Iterable[Any] = ((item, other[key]) for key, item in tree.items())
    elif isinstance(other, dict) or _length(other) != len(tree):
        raise ValueError(f"{name} must have a list or tuple of {len(tree)} items here")
    else:
        pairs = zip(tree, other)
    return [leaf for item, given in pairs for leaf in matched(item, given, name)]


def _length(x: Any) -> int | None:
    return len(x) if isinstance(x, (tuple, list)) or getattr(x, "ndim", 0) > 0 else None
