"""What the walk has found: a guard for each thing that must stay as it is, a slot for the rest."""

import collections
import inspect
import pathlib
from typing import Any

import numpy as np

from ..compiler.tracing.errors import TraceError, quoted
from ..graph import Leaf
from ..ops.registry import Op
from ..optim import Optimizer, Schedule
from ..value import Value
from . import trust
from .guards import Guards, Place, Slot

LARGE_ARRAY = 4096  # entries; comparing more at each call would cost more than passing them in
NUMBERS = (float, int, np.float64, np.float32, np.int64, np.int32)
KERNEL_DTYPES = "?bBhHiIlLqQfd"


def is_array(thing: Any) -> bool:
    return type(thing) is np.ndarray and thing.dtype.isnative and thing.dtype.char in KERNEL_DTYPES


def is_table(thing: Any) -> bool:
    kind = type(thing)
    return hasattr(kind, "equals") and trust.package_of(kind) in ("pandas", "polars")


def refusal(place: Place, problem: str) -> TraceError:
    return TraceError(f"`{place.name}` {problem}{quoted(*place.site)}")


class Findings:
    """`varying` names the places that changed under earlier traces. They become inputs."""

    def __init__(self, varying: set[str]) -> None:
        self.varying = varying
        self.guards = Guards()
        self.slots: list[Slot] = []
        self.values: dict[Value, Place] = {}
        self.passing_values: list[tuple[Value, Place]] = []  # the next call may bring others
        self.states: list[dict[Any, Any]] = []  # optimizers' and schedules'
        self.starts_rule = False  # a user's update rule may be about to make its state
        self.generators: list[tuple[Any, Place]] = []
        self.primitives: list[Op] = []  # the user's own ops
        self.outside: list[tuple[Any, Place]] = []  # things with methods that have effects
        self.constant_arrays: list[str] = []  # places that could have been inputs instead
        self.pending: collections.deque[tuple[Any, Place]] = collections.deque()
        self.noted: set[str] = set()
        self.seen: dict[int, Any] = {}

    def note(self, thing: Any, place: Place) -> None:
        """Guard what a place holds, and queue it to be explored."""
        if place.source in self.noted:  # two functions may share a global or a closure variable
            return
        self.noted.add(place.source)
        swappable = place.holder is not None
        varies = swappable and place.source in self.varying
        is_large = swappable and is_array(thing) and thing.size > LARGE_ARRAY
        if is_large or (varies and (type(thing) in NUMBERS or is_array(thing))):
            self.note_setting(thing, place)
        elif type(thing) is bool and swappable and not place.is_item:
            self.note_state(thing, place)
        elif thing is None or type(thing) is bool:
            self.guards.identical(place, thing)
        elif isinstance(thing, (*trust.CONSTANTS, np.ndarray)) or is_table(thing):
            self.guards.equal(place, thing)
            if swappable and is_array(thing):
                self.constant_arrays.append(place.source)
            elif isinstance(thing, np.ndarray) and thing.dtype == object:
                self.guards.name_of(thing.copy())  # keeps the items, whose addresses are compared
                self.pending.extend((item, place) for item in thing.flat)
            elif isinstance(thing, pathlib.Path) or is_table(thing):
                self.outside.append((thing, place))
        elif type(thing) is Value and varies:
            self.passing_values.append((thing, place))
        else:
            (self.guards.equal if inspect.ismethod(thing) else self.guards.identical)(place, thing)
            self.pending.append((thing, place))

    def note_setting(self, thing: Any, place: Place) -> Slot:
        self.slots.append(Slot(place, thing, traced=True, writable=False, setting=True))
        return self.slots[-1]

    def note_state(self, thing: Any, place: Place, setting: bool = False) -> None:
        """Note a place that the function may set."""
        traced = is_array(thing) or type(thing) in NUMBERS
        if not traced and thing is not None and type(thing) is not bool:
            self.note(thing, place)
            return
        self.slots.append(Slot(place, thing, traced, writable=True, setting=setting))
        if not traced:
            self.guards.identical(place, thing, on_state=True)

    def note_value(self, value: Value, place: Place, source: str = "") -> None:
        """`source` reads the Value, if the next call may bring another in its place."""
        guards, node = self.guards, value._node
        self.values[value] = place

        def field(holder: Any, name: str, shown: str, source: str) -> Place:
            return guards.attribute_place(holder, name, f"{place.name}.{shown}", place.site, source)

        self.note_state(value._data, field(value, "_data", "data", source))
        link = field(value, "_node", "requires_grad", source)
        if source:
            guards.of_type(link, type(node))
        else:
            guards.identical(link, node)
        if type(node) is Leaf:
            for name in ("grad", "unspent"):
                its_place = field(node, name, "grad", source and link.source)
                self.note_state(getattr(node, name), its_place)
            its_place = field(node, "spent_by", "grad", source and link.source)
            self.slots.append(Slot(its_place, node.spent_by, traced=False, writable=True))
            guards.add(f"{its_place.source} == {node.spent_by}", its_place, on_state=True)

    def note_passing_values(self) -> None:
        """Call it last, when it is known which of them the function also reaches some other way."""
        guards = self.guards
        for value, place in self.passing_values:
            if value in self.values:
                guards.add(f"{place.source} is {self.source_of(value)}", place)
            else:
                guards.of_type(place, Value)
                self.note_value(value, place, place.source)

    def source_of(self, value: Value) -> str:
        return self.guards.name_of(value) if id(value) in self.seen else self.values[value].source

    def note_optimizer(self, thing: Optimizer | Schedule, place: Place) -> None:
        """Its state and its rates are inputs, which a step may set."""
        guards, whole = self.guards, Place("", f"{place.name}.state", place.site)
        for state in thing.state if isinstance(thing, Optimizer) else [thing.state]:
            self.seen[id(state)] = state
            self.states.append(state)
            self.starts_rule |= not state and not trust.is_pure(type(thing))
            # A built-in rule keeps the same entries for given options, and reads each of them.
            if not (state and trust.is_pure(type(thing)) and isinstance(thing, Optimizer)):
                guards.of_length(whole, state, on_state=True)
            for key, entry in state.items():
                self.note_state(entry, guards.item_place(state, key, whole), type(entry) in NUMBERS)
        for group in getattr(thing, "param_groups", ()):
            self.seen[id(group)] = group
            for key, option in group.items():
                entry = guards.item_place(group, key, place, f"{place.name}.{key}")
                if key == "lr":
                    self.note_state(option, entry, setting=True)
                else:
                    self.note(option, entry)
