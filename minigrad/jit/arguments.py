"""A call's arguments: arrays and floats become inputs, and the rest is guarded."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..value import Value
from .findings import KERNEL_DTYPES, NUMBERS, Findings, is_array, is_table, refusal
from .guards import Place, Slot, native_ready
from .records import is_record, record
from .tables import Table

if TYPE_CHECKING:
    from .recording import Recording

Maker = Callable[["Recording"], Any]  # gives an argument with tracers in it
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
        self.site = root.site

    def guard_aliasing(self) -> None:
        """Arguments that were different objects must be so again. Call it after the walk."""
        reach, call = self.reach, self.guards.call
        arrays = [source for source, _ in self.arrays.values()]
        captured = {id(value) for value in reach.values} & reach.seen.keys()
        values = [at.source for value, at in reach.values.items() if id(value) not in captured]
        place = Place("", "which arguments are the same object", self.site)
        for sources in (arrays, values):
            if len(sources) == 2:
                self.guards.add(" is not ".join(sources), place)
            elif len(sources) > 2:
                ids = f"{{*map(id, ({', '.join(sources)}))}}"
                self.guards.add(f"len({ids}) == {len(sources)}", place)
        if values and captured:
            self.guards.add(call(captured.isdisjoint, f"map(id, [{', '.join(values)}])"), place)

    def with_tracers(self, recording: "Recording") -> tuple[Any, Any]:
        return self._args(recording), self._kwargs(recording)

    def release(self) -> None:
        """Let the trace be freed at once. The makers are in a cycle with the copies."""
        self.copies.clear()

    def changed(self) -> list[Place]:
        """A list, a dict or a record that the function changed. It was given a copy."""
        for container, items, place in self.copies:
            now = _contents(container)
            if len(now) != len(items) or not all(map(operator.is_, now, items)):
                return [place]
        return []

    def _take(self, given: Any, place: Place, depth: int) -> Maker:
        """Guard an argument, and give a function that rebuilds it around tracers."""
        reach, kind = self.reach, type(given)
        varies = place.source in reach.varying
        if depth > MAX_NESTING:
            raise refusal(place, f"is nested over {MAX_NESTING} deep. Flatten it.")
        if kind in (list, tuple, dict) or (isinstance(given, tuple) and hasattr(kind, "_make")):
            return self._take_container(given, place, depth)
        if varies and is_record(given):
            return self._take_record(given, place, depth)
        if is_table(given):
            return self._take_table(given, place)
        if kind in (np.ndarray, np.memmap) and given.dtype.char in KERNEL_DTYPES:
            slot = self._take_array(given, place)
        elif kind in NUMBERS and (varies or isinstance(given, (float, np.floating))):
            slot = reach.note_setting(given, place)
        elif kind is Value:
            reach.passing_values.append((given, place))
            return lambda recording: given
        else:
            reach.note(given, place)
            return lambda recording: given
        return lambda recording: recording.tracer_for(slot)

    def _take_table(self, given: Any, place: Place) -> Maker:
        self.guards.of_type(place, type(given))
        if hasattr(type(given), "columns"):
            names = self.guards.name_of(list(given.columns))
            self.guards.add(f"{self.guards.call(_column_names, place.source)} == {names}", place)
        self.reach.outside.append((given, place))
        return lambda recording: Table(given, place, recording)

    def _take_record(self, given: Any, place: Place, depth: int) -> Maker:
        self.guards.of_type(place, type(given))
        self.reach.pending.append((type(given), place))
        fields = Place(f"{place.source}.__dict__", f"vars({place.name})", place.site)
        make_fields = self._take_container(vars(given), fields, depth)

        def rebuild(recording: "Recording") -> Any:
            copy = record(type(given), make_fields(recording))
            self.copies.append((vars(copy), _contents(vars(copy)), place))
            return copy

        return rebuild

    def _take_array(self, given: Any, place: Place) -> Slot:
        if id(given) in self.arrays:
            source, slot = self.arrays[id(given)]
            self.guards.add(f"{place.source} is {source}", place)
            return slot
        source, array = place.source, given
        if not (is_array(given) and given.flags.c_contiguous):
            self.guards.of_type(place, type(given))
            place = Place(self.guards.call(native_ready, source), place.name, place.site)
            array = given if is_array(given) else native_ready(given)
        slot = Slot(place, array, traced=True, writable=False)
        self.arrays[id(given)] = source, slot
        self.reach.slots.append(slot)
        return slot

    def _take_container(self, given: Any, place: Place, depth: int) -> Maker:
        guards, kind = self.guards, type(given)
        if depth:
            guards.of_type(place, kind)
            if hasattr(kind, "_make"):
                self.reach.pending.append((kind, place))
        keys = list(given) if kind is dict else range(len(given))
        if not given:
            guards.add(f"not {place.source}", place)
        elif kind is dict:
            guards.add(f"[*{place.source}] == {guards.name_of(keys)}", place)
        else:
            guards.add(f"len({place.source}) == {len(given)}", place)
        makers = []
        for key in keys:
            its_place = Place(guards.item(place.source, key), f"{place.name}[{key!r}]", place.site)
            makers.append(self._take(given[key], its_place, depth + 1))

        def rebuild(recording: "Recording") -> Any:
            items = [make(recording) for make in makers]
            copy = dict(zip(keys, items)) if kind is dict else getattr(kind, "_make", kind)(items)
            self.copies.append((copy, _contents(copy), place))
            return copy

        return rebuild


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else [*container]


def _column_names(frame: Any) -> list[Any]:
    return list(frame.columns)
