"""What a call leaves in its sandbox, as source code that builds a fresh one in the real program."""

import copy
from collections import OrderedDict
from typing import Any

import numpy as np

from ..compiler.tracing.tracer import Tracer
from ..core.standin import Array
from ..engine import tables
from ..engine.graph import Leaf, Node
from ..engine.value import Value, wrap
from . import trust
from .copying.foreign import Foreign
from .copying.numerics import Sealed
from .copying.tables import Table
from .records import is_record, record
from .sandbox import Sandbox


def _leaf(label: str, grad: Array, unspent: bool, spent_by: tuple[int, ...]) -> Leaf:
    leaf = Leaf(label)
    leaf.grad, leaf.unspent, leaf.spent_by = grad, unspent, spent_by
    return leaf


def _labelled(value: Value, label: str) -> Value:
    value.label = label
    return value


def source_of(
    result: Any,
    box: Sandbox,
    outputs: list[Array],
    names: dict[int, tuple[Value, str]] | None = None,
) -> str:
    """An expression for `result`, in which `r0`, `r1`... are the numbers added to `outputs`.

    It gives a name to each Value that it builds, and adds both to `names`.
    """
    guards, kind, named = box.guards, type(result), {} if names is None else names

    def inner(item: Any) -> str:
        return source_of(item, box, outputs, named)

    if kind in (Tracer, np.ndarray, float, bool) or issubclass(kind, (np.floating, np.bool_)):
        outputs.append(result)
        return f"r{len(outputs) - 1}"
    if id(result) in box.originals and kind is not tuple:
        return guards.as_it_was(box.originals[id(result)].source)
    if kind is Table and not result._first:
        return guards.as_it_was(result._place.source)
    if issubclass(kind, Foreign) and not callable(result._real):
        return guards.call(copy.deepcopy, guards.name_of(copy.deepcopy(result._real)))
    if trust.is_shared(result):
        return guards.name_of(result)
    if kind is Leaf:
        state = inner(result.grad), repr(result.unspent), repr(result.spent_by)
        return guards.call(_leaf, inner(result.label), *state)
    if issubclass(kind, Node):
        return guards.call(Sealed)
    if issubclass(kind, Value):
        if id(result) in named:
            return named[id(result)][1]
        source = guards.call(wrap, inner(result.raw), inner(result.node))
        if result.is_table:
            source = guards.call(tables.with_labels, source, inner(result.labels))
        if result.label:
            source = guards.call(_labelled, source, inner(result.label))
        named[id(result)] = result, f"v{len(named)}"
        return f"({named[id(result)][1]} := {source})"
    if kind in (dict, OrderedDict):
        pairs = "".join(f"{inner(key)}: {inner(item)}," for key, item in result.items())
        return f"{{{pairs}}}" if kind is dict else guards.call(kind, f"{{{pairs}}}")
    real_kind = guards.name_of(box.original(kind))
    if is_record(result):
        return guards.call(record, real_kind, inner(dict(vars(result))))
    if kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        items = "".join(f"{inner(item)}," for item in result)
        if kind is list:
            return f"[{items}]"
        return (
            f"({items})" if kind is tuple else guards.call(tuple.__new__, real_kind, f"({items})")
        )
    remedy = "Return Values, arrays and numbers, alone or in tuples, lists, dicts and dataclasses."
    box.refuse(box.attempt.root, f"returns a {kind.__name__}. {remedy}")
