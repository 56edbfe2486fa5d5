"""A call's arguments: arrays and floats become inputs, and the rest is guarded."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..value import Value
from .findings import NUMBERS, Findings, is_array, is_table, refusal
from .guards import Place, Slot, native_ready

MAX_NESTING = 100


class Arguments:
    def __init__(
        self, reach: Findings, args: tuple[Any, ...], kwargs: dict[str, Any], root: Place
    ) -> None:
        self.reach, self.guards = reach, reach.guards
        self.arrays: dict[int, tuple[str, Slot]] = {}
        self.copies: list[tuple[Any, list[Any], Place]] = []
        self._args = self._take(args, Place("args", "args", root.site), 0)
        self._kwargs = self._take(kwargs, Place("kwargs", "kwargs", root.site), 0)
        self.root = root

    def guard_aliasing(self) -> None:
        """Arguments that were different objects must be so again. Call it after the walk."""
        reach, call = self.reach, self.guards.call
        arrays = [source for source, _ in self.arrays.values()]
        values = [
            place.source for value, place in reach.values.items() if id(value) not in reach.seen
        ]
        place = Place("", "which arguments are the same object", self.root.site)
        for sources in (arrays, values):
            if len(sources) == 2:
                self.guards.add(" is not ".join(sources), place)
            elif len(sources) > 2:
                self.guards.add(
                    f"len({{*map(id, ({', '.join(sources)}))}}) == {len(sources)}", place
                )
        captured = {id(value) for value in reach.values if id(value) in reach.seen}
        if values and captured:
            self.guards.add(call(captured.isdisjoint, f"map(id, [{', '.join(values)}])"), place)

    def with_tracers(self, tracers: dict[Slot, Any]) -> tuple[Any, Any]:
        return self._args(tracers), self._kwargs(tracers)

    def changed(self) -> list[Place]:
        """A list or dict argument that the function changed. It was given a copy."""
        for container, items, place in self.copies:
            now = [*container, *container.values()] if type(container) is dict else container
            if len(now) != len(items) or not all(map(operator.is_, now, items)):
                return [place]
        return []

    def _take(self, given: Any, place: Place, depth: int) -> Callable[[dict[Slot, Any]], Any]:
        """Guard an argument, and give a function that rebuilds it around tracers."""
        reach, guards, kind = self.reach, self.guards, type(given)
        if depth > MAX_NESTING:
            raise refusal(place, f"is nested over {MAX_NESTING} deep. Flatten it.")
        if kind in (list, tuple, dict) or (isinstance(given, tuple) and hasattr(kind, "_make")):
            return self._take_container(given, place, depth)
        if isinstance(given, np.ndarray) or is_table(given):
            return operator.itemgetter(self._take_array(given, place))
        if kind in NUMBERS and (
            isinstance(given, (float, np.floating)) or place.source in reach.varying
        ):
            return operator.itemgetter(reach.note_setting(given, place))
        if isinstance(given, Value):
            reach.passing_values.append((given, place))
        elif kind is bool:
            guards.identical(place, given)
        else:
            reach.note(given, place)
        return lambda tracers: given

    def _take_array(self, given: Any, place: Place) -> Slot:
        if id(given) in self.arrays:
            source, slot = self.arrays[id(given)]
            self.guards.add(f"{place.source} is {source}", place)
            return slot
        source, array = place.source, given
        if not (is_array(given) and given.flags.c_contiguous):
            self.guards.add(f"type({source}) is {self.guards.name_of(type(given))}", place)
            place = Place(self.guards.call(native_ready, source), place.name, place.site)
            array = given if is_array(given) else native_ready(given)
        slot = Slot(place, array, traced=True, writable=False)
        self.arrays[id(given)] = source, slot
        self.reach.slots.append(slot)
        return slot

    def _take_container(self, given: Any, place: Place, depth: int) -> Callable[..., Any]:
        guards, kind = self.guards, type(given)
        if depth:
            guards.add(f"type({place.source}) is {guards.name_of(kind)}", place)
            if hasattr(kind, "_make"):
                self.reach.pending.append((kind, place))
        keys = list(given) if kind is dict else range(len(given))
        if not given:
            guards.add(f"not {place.source}", place)
        elif kind is dict:
            guards.add(f"[*{place.source}] == {guards.name_of(keys)}", place)
        else:
            guards.add(f"len({place.source}) == {len(given)}", place)
        places = [
            Place(guards.item(place.source, key), f"{place.name}[{key!r}]", place.site)
            for key in keys
        ]
        makers = [
            self._take(given[key], its_place, depth + 1) for key, its_place in zip(keys, places)
        ]

        def rebuild(tracers: dict[Slot, Any]) -> Any:
            items = [make(tracers) for make in makers]
            copy = dict(zip(keys, items)) if kind is dict else getattr(kind, "_make", kind)(items)
            self.copies.append((copy, [*keys, *items] if kind is dict else items, place))
            return copy

        return rebuild
