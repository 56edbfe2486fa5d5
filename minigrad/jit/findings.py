"""What the walk has found: a guard for each thing that must stay as it is, a slot for the rest."""

import collections
import inspect
from typing import Any

import numpy as np

from ..compiler.tracing.errors import TraceError, quoted
from ..graph import Leaf
from ..optim import Optimizer, Schedule
from ..value import Value
from . import trust
from .guards import Guards, Place, Slot

LARGE_ARRAY = 4096  # entries; comparing more at each call would cost more than passing them in
NUMBERS = (float, int, np.float64, np.float32, np.int64, np.int32)


def is_array(thing: Any) -> bool:
    return (
        type(thing) is np.ndarray and thing.dtype.isnative and thing.dtype.char in "?bBhHiIlLqQfd"
    )


def is_table(thing: Any) -> bool:
    return trust.package_of(type(thing)) in ("pandas", "polars") and hasattr(thing, "equals")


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
        self.generators: list[tuple[Any, Place]] = []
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
            if isinstance(thing, np.ndarray) and thing.dtype == object:
                self.pending.extend((item, place) for item in thing.flat)
        elif isinstance(thing, Value) and varies:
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
            guards.add(f"type({link.source}) is {guards.name_of(type(node))}", link)
        else:
            guards.identical(link, node)
        if type(node) is Leaf:
            for name in ("grad", "unspent"):
                self.note_state(
                    getattr(node, name), field(node, name, "grad", source and link.source)
                )

    def note_passing_values(self) -> None:
        """Call it last, when it is known which of them the function also reaches some other way."""
        guards = self.guards
        for value, place in self.passing_values:
            if value in self.values:
                guards.add(f"{place.source} is {self.source_of(value)}", place)
            else:
                guards.add(f"type({place.source}) is {guards.name_of(type(value))}", place)
                self.note_value(value, place, place.source)

    def source_of(self, value: Value) -> str:
        return self.guards.name_of(value) if id(value) in self.seen else self.values[value].source

    def note_optimizer(self, thing: Optimizer | Schedule, place: Place) -> None:
        """Its state and its rates are inputs, which a step may set."""
        guards, whole = self.guards, Place("", f"{place.name}.state", place.site)
        for state in thing.state if isinstance(thing, Optimizer) else [thing.state]:
            self.seen[id(state)] = state
            self.states.append(state)
            guards.add(f"len({guards.name_of(state)}) == {len(state)}", whole, on_state=True)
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
