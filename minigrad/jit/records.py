"""Dataclasses and namespaces, which are taken apart and rebuilt as dicts are."""

import types
from typing import Any

from numpy import ndarray

from ..core.trees import leaves, mapped
from ..nn import Module


def is_record(thing: Any) -> bool:
    kind = type(thing)
    if issubclass(kind, types.SimpleNamespace):
        return kind.__name__ == "SimpleNamespace"
    has_fields = any("__dataclass_fields__" in vars(base) for base in kind.__mro__)
    return has_fields and bool(kind.__dictoffset__) and not issubclass(kind, Module)


def record(kind: Any, fields: dict[str, Any]) -> Any:
    """An instance with these attributes. No constructor runs."""
    thing = kind.__new__(kind)
    vars(thing).update(fields)
    return thing


def fresh(result: Any) -> Any:
    """A plain call's result with arrays that no later call changes, as compiled code gives."""
    if not any([type(leaf) is ndarray for leaf in leaves(result)]):
        return result
    return mapped(lambda x: x.copy("K") if type(x) is ndarray else x, result)
