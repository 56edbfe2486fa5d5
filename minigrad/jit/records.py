"""Dataclasses and namespaces, which are taken apart and rebuilt as dicts are."""

import dataclasses
import types
from typing import Any

from ..nn import Module


def is_record(thing: Any) -> bool:
    is_dataclass = dataclasses.is_dataclass(type(thing)) and hasattr(thing, "__dict__")
    return (is_dataclass and not isinstance(thing, Module)) or type(thing) is types.SimpleNamespace


def record(kind: Any, fields: dict[str, Any]) -> Any:
    """An instance with these attributes. No constructor runs."""
    thing = kind.__new__(kind)
    vars(thing).update(fields)
    return thing
