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
from .copying.foreign import Foreign, Table
from .copying.numerics import Sealed
from .sandbox import Sandbox


def _leaf(grad: Array, rest: tuple[Any, ...]) -> Leaf:
    leaf = Leaf()
    leaf.grad, leaf.label, leaf.unspent, leaf.spent_by = grad, *rest
    return leaf


def _marked(value: Value, label: str, exposed: bool) -> Value:
    value.exposed = exposed
    if label:
        value.label = label
    return value


class Builder:
    """Writes expressions in which `r0`, `r1`... are its `numbers`, and `v0`... its `values`."""

    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.numbers: list[Array] = []
        self.values: dict[str, Value] = {}
        self.known: dict[int, str] = {}  # by id, what must be the same object wherever it appears

    def number(self, number: Array) -> str:
        self.numbers.append(number)
        return f"r{len(self.numbers) - 1}"

    def __call__(self, thing: Any) -> str:
        box, guards, kind = self.box, self.box.guards, type(thing)
        if id(thing) in self.known:
            return self.known[id(thing)]
        if id(thing) in box.originals and kind is not tuple:
            return guards.as_it_was(box.originals[id(thing)].source)
        if type(thing.actual if kind is Tracer else thing) is np.ndarray:
            return self.known.setdefault(id(thing), self.number(thing))
        if kind in (Tracer, float, bool) or issubclass(kind, (np.floating, np.bool_)):
            return self.number(thing)
        if kind is Table and not thing._first:
            return guards.as_it_was(thing._place.source)
        if issubclass(kind, Foreign) and not callable(thing._real):
            return guards.call(copy.deepcopy, guards.name_of(copy.deepcopy(thing._real)))
        if trust.is_shared(thing):
            return guards.name_of(thing)
        if kind is Leaf:
            grad = "None" if thing.grad is None else self.number(thing.grad)
            return guards.call(_leaf, grad, repr((thing.label, thing.unspent, thing.spent_by)))
        if issubclass(kind, Node):
            return guards.call(Sealed)
        if issubclass(kind, Value):
            numbers = self if thing.exposed else self.number  # its `.data` may be a result too
            source = guards.call(wrap, numbers(thing.raw), self(thing.node))
            if thing.is_table:
                source = guards.call(tables.with_labels, source, self(thing.labels))
            if thing.label or thing.exposed:
                source = guards.call(_marked, source, self(thing.label), repr(thing.exposed))
            name = self.known[id(thing)] = f"v{len(self.values)}"
            self.values[name] = thing
            return f"({name} := {source})"
        if kind in (dict, OrderedDict):
            pairs = "".join(f"{self(key)}: {self(item)}," for key, item in thing.items())
            return f"{{{pairs}}}" if kind is dict else guards.call(kind, f"{{{pairs}}}")
        real_kind = guards.name_of(box.original(kind))
        if trust.is_record(thing):
            return guards.call(trust.record, real_kind, self(dict(vars(thing))))
        if kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            items = "".join(f"{self(item)}," for item in thing)
            if kind in (list, tuple):
                return f"[{items}]" if kind is list else f"({items})"
            return guards.call(tuple.__new__, real_kind, f"({items})")
        remedy = "Return Values, arrays and numbers, in tuples, lists, dicts and dataclasses."
        box.refuse(box.attempt.root, f"returns a {kind.__name__}. {remedy}")
