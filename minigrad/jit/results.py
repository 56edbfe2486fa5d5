"""A traced call's result, as source code that builds a fresh one from the program's outputs."""

import copy
from collections import OrderedDict
from typing import Any, NoReturn

import numpy as np

from ..compiler.tracing.errors import TraceError, users_line
from ..compiler.tracing.tracer import Tracer
from ..graph import Leaf, Node
from ..standin import Array
from ..value import Value, wrap
from . import trust
from .findings import Findings, is_table, refusal
from .guards import Place
from .records import is_record, record
from .tables import Table


class Sealed(Node):
    """Stands where a graph would be, had compiled code kept one."""

    __slots__ = ()

    @property
    def grad(self) -> NoReturn:  # type: ignore[override]
        raise TraceError(
            "the gradient of an inner node does not cross into or out of a compiled function. "
            "Read `.grad` where backward() is called, and return it." + users_line()
        )

    @property
    def parents(self) -> NoReturn:  # type: ignore[override]
        raise TraceError(
            "a gradient cannot cross into or out of a compiled function. Call backward() inside "
            "it, compile the whole computation, or cut the graph with .detach()." + users_line()
        )


def _leaf(data: Array, grad: Array, unspent: bool) -> Value:
    leaf = Leaf()
    leaf.grad, leaf.unspent = grad, unspent
    return wrap(data, leaf)


def _labelled(value: Value, label: str) -> Value:
    value.label = label
    return value


def source_of(result: Any, reach: Findings, outputs: list[Array], root: Place) -> str:
    """An expression for `result`, in which `r0`, `r1`... are the numbers added to `outputs`."""
    guards, kind = reach.guards, type(result)

    def inner(item: Any) -> str:
        return source_of(item, reach, outputs, root)

    if kind is Table and not result._is_pinned:
        return result._place.source
    if kind is Table or is_table(result):
        table = result._real if kind is Table else result
        return guards.call(copy.deepcopy, guards.name_of(copy.deepcopy(table)))
    if kind in (Tracer, np.ndarray, float, bool) or isinstance(result, (np.floating, np.bool_)):
        outputs.append(result)
        return f"r{len(outputs) - 1}"
    if isinstance(result, trust.CONSTANTS) or (id(result) in reach.seen and kind is not tuple):
        return guards.name_of(result)
    if isinstance(result, Value):
        node = result._node
        if result in reach.values:
            return reach.source_of(result)
        if type(node) is Leaf and node.grad is not None:
            source = guards.call(_leaf, inner(result._data), inner(node.grad), repr(node.unspent))
        else:
            source = guards.call(wrap, inner(result._data), guards.call(Sealed) if node else "None")
        return guards.call(_labelled, source, inner(result.label)) if result.label else source
    if kind in (dict, OrderedDict):
        pairs = "".join(f"{inner(key)}: {inner(item)}," for key, item in result.items())
        return f"{{{pairs}}}" if kind is dict else guards.call(kind, f"{{{pairs}}}")
    if is_record(result):
        return guards.call(record, guards.name_of(kind), inner(vars(result)))
    if kind in (list, tuple) or (isinstance(result, tuple) and hasattr(kind, "_make")):
        items = "".join(f"{inner(item)}," for item in result)
        if kind is list:
            return f"[{items}]"
        return f"({items})" if kind is tuple else guards.call(kind, items)
    remedy = "Return Values, arrays and numbers, alone or in tuples, lists, dicts and dataclasses."
    raise refusal(root, f"returns a {kind.__name__}. {remedy}")
