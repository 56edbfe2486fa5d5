"""What a call leaves in its sandbox, as source code that builds a fresh one in the real program."""

import copy
import itertools
from collections import OrderedDict, defaultdict
from typing import Any

import numpy as np

from ..compiler.tracing.tracer import Tracer, actual_of
from ..compiler.tracing.views import owner_of
from ..core.standin import Array
from ..engine import tables
from ..engine.graph import Leaf, Node
from ..engine.value import Value, wrap
from ..engine.writes import View
from ..transforms.aliases import base_of
from . import trust
from .copying.numerics import Sealed
from .copying.proxies import Foreign, Table
from .sandbox import Sandbox

_OVERLAPS = (
    "returns or keeps a view of an array that has another name too, and compiled code cannot take "
    "that view again. Make it a .copy()."
)


def _with(thing: Any, attributes: dict[str, Any]) -> Any:
    for name, attribute in attributes.items():
        setattr(thing, name, attribute)
    return thing


class Builder:
    """Writes expressions in which `r0`, `r1`... are its `numbers`, and `v0`... its `values`."""

    def __init__(self, box: Sandbox) -> None:
        self.box = box
        self.numbers: list[Array] = []
        self.values: dict[str, Value] = {}
        self.known: dict[int, str] = {}  # by id, what must be the same object wherever it appears
        self.bases: dict[int, Array] = {}  # by the id of a plain view, what it is to be taken of
        self.views: list[tuple[Value, Value, list[View]]] = []  # Values, sources and the steps

    def follow_views(self, things: list[Any]) -> list[Any]:
        """Prepare to build things that may share memory. Gives them with each view as its base."""
        box = self.box
        for x in _overlapping(box, things, self.bases)[0]:
            if (base := _fixed_base(box, x)) is not None:
                self.bases[id(x)], box.trace.reads_layout = base, True
        things = [self.bases.get(id(x), x) for x in things]
        others, self.views = _overlapping(box, things, self.bases)
        if others:
            box.trace.obstacle = box.blame(box.attempt.root, _OVERLAPS, stores=False)
        return things

    def _view(self, thing: Array) -> str:
        guards, base, view = self.box.guards, self.bases[id(thing)], actual_of(thing)
        offset = view.ctypes.data - actual_of(base).ctypes.data
        parts = view.shape, guards.name_of(view.dtype), self(base), offset, view.strides
        name = self.known[id(thing)] = f"w{len(self.known)}"
        return f"({name} := {guards.call(np.ndarray, *map(str, parts))})"

    def number(self, number: Array) -> str:
        self.numbers.append(number)
        return f"r{len(self.numbers) - 1}"

    def __call__(self, thing: Any) -> str:
        box, guards, kind = self.box, self.box.guards, type(thing)
        if id(thing) in self.known:
            return self.known[id(thing)]
        if id(thing) in box.originals and kind is not tuple:
            return guards.as_it_was(box.originals[id(thing)].source)
        if id(thing) in self.bases:
            return self._view(thing)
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
            parts = {name: getattr(thing, name) for name in ("label", "unspent", "spent_by")}
            grad = "None" if thing.grad is None else self.number(thing.grad)
            return guards.call(_with, guards.call(Leaf), f"{parts} | {{'grad': {grad}}}")
        if issubclass(kind, Node):
            return guards.call(Sealed)
        if issubclass(kind, Value):
            numbers = self if thing.exposed else self.number  # its `.data` may be a result too
            source = guards.call(wrap, numbers(thing.raw), self(thing.node))
            if thing.has_labels:
                source = guards.call(tables.with_labels, source, self(thing.labels))
            if marks := {x: mark for x in ("label", "exposed") if (mark := getattr(thing, x))}:
                source = guards.call(_with, source, guards.name_of(marks))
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


def _overlapping(box: Sandbox, things: list[Any], settled: Any) -> tuple[list[Any], list[Any]]:
    """Those that share memory with another name, apart from the Values that can be linked again."""
    ours = {id(x): x for x in things if id(x) not in box.originals}
    others = [*(x.copy for x in box.copies.values()), *(slot.now() for slot in box.slots)]
    others += [x.raw for x in things if issubclass(type(x), Value) and x.exposed]
    everything, views = {id(x): x for x in others if id(x) not in settled} | ours, list[Any]()
    groups: dict[int, dict[int, Any]] = defaultdict(dict)  # by the id of what owns their memory
    for x in everything.values():
        owner = numbers = x.actual if type(x) is Tracer else x
        if issubclass(type(x), Value):
            numbers, steps = actual_of(x.raw), list[Any]()
            while owner.view_of is not None and owner.view_of.watch:
                steps, owner = [owner.view_of.of(None), *steps], owner.view_of.source
                if id(x) in ours and id(owner) in everything and numbers is not None:
                    numbers, views = None, [*views, (x, owner, steps)]
        if type(numbers) is np.ndarray:
            groups[id(base_of(owner) if owner is numbers else owner)][id(x)] = numbers
    found = {id(x) for x, _, steps in views if not all(step.is_fixed() for step in steps)}
    for group in groups.values():
        for (i, a), (j, b) in itertools.combinations(group.items(), 2):
            found |= {i, j} if {i, j} & ours.keys() and np.shares_memory(a, b) else set()
    return [x for key, x in ours.items() if key in found], views


def _fixed_base(box: Sandbox, view: Any) -> Any:
    """The array that a plain view is of, if the view lies at the same place in it at every call."""
    if not trust.is_array(actual_of(view)):
        return None
    base = owner_of(view) if type(view) is Tracer else base_of(view)
    wholes = [actual_of(base), *(x.real for x in [*box.slots, *box.arrays] if x.given is base)]
    if base is view or not all(trust.is_array(x) and x.flags.c_contiguous for x in wholes):
        return None
    if type(view) is Tracer and box.trace.node(view).base is not box.trace.node(base).base:
        return None  # it was picked by a traced index
    steps = zip(view.shape, actual_of(view).strides)
    return None if any(size > 1 and not step for size, step in steps) else base  # as a broadcast
