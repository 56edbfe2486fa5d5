"""Dataclasses and namespaces, which are taken apart and rebuilt as dicts are."""

import types
from typing import Any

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
