"""A call's arguments in a sandbox. The next call brings others, so only their form is guarded."""

import functools
from typing import Any

import numpy as np

from ..core.arrays import read_only
from ..engine.value import Value
from .copying import classes, numerics
from .copying.containers import passing_container
from .guards import Place, native_ready
from .sandbox import Sandbox, Slot, written
from .trust import KERNEL_DTYPES, NUMBERS, is_array, is_record, record

MAX_NESTING = 100


def take(box: Sandbox, given: Any, place: Place, depth: int = 0) -> Any:
    kind, take_item = type(given), functools.partial(_take_item, depth + 1)
    if depth > MAX_NESTING:
        box.refuse(place, f"is nested over {MAX_NESTING} deep. Flatten it.")
    if kind in NUMBERS and (box.varies(place) or isinstance(given, (float, np.floating))):
        return box.input(given, place, setting=True)
    if id(given) in box.copies and kind is not tuple:
        return box.take(given, place)
    if kind in (list, tuple, dict) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return passing_container(box, given, place, take_item)
    if kind in (np.ndarray, np.memmap) and given.dtype.char in KERNEL_DTYPES:
        return _take_array(box, given, place)
    if kind is Value:
        return numerics.copy_value(box, given, place, place.source)
    if box.varies(place) and is_record(given) and written(place) not in box.attempt.varying:
        box.unwritten.append(written(place))
        return _take_record(box, given, place, take_item)
    return box.take(given, place)


def _take_item(depth: int, box: Sandbox, given: Any, place: Place, now: Any) -> Any:
    copy = take(box, given, place, depth)
    box.unchanged.append((place, lambda: now() is copy))
    return copy


def _take_array(box: Sandbox, given: Any, place: Place) -> Any:
    native, array = place, given
    if not (is_array(given) and given.flags.c_contiguous):
        box.guards.of_type(place, type(given))
        native = place.part(box.guards.call(native_ready, place.source))
        array = given if is_array(given) else native_ready(given)
    real = array if native is place else native_ready(array)
    copy = box.input(read_only(array), native, False, real)
    box.arrays.append(Slot(place, "", given, copy, lambda: copy))
    return box.remember(given, copy, place.source)


def _take_record(box: Sandbox, given: Any, place: Place, take_item: Any) -> Any:
    box.guards.of_type(place, type(given))
    fields = Place(f"{place.source}.__dict__", f"vars({place.name})", place.site)
    items = passing_container(box, vars(given), fields, take_item)
    copy = record(classes.class_in(box, type(given), place), items)
    box.at_end.append(lambda: items.clear() or items.update(vars(copy)))  # for a change to be seen
    return box.remember(given, copy, place.source)


def guard_aliasing(box: Sandbox, changes_containers: bool) -> None:
    """What were different objects must be so again, though the next call may bring others."""
    guards = box.guards
    place = Place("", "which arguments are the same object")
    groups: list[tuple[list[str], set[int]]] = [([slot.place.source for slot in box.arrays], set())]
    for kinds in [(Value,), (list, dict)] if changes_containers else [(Value,)]:
        found = [known for known in box.copies.values() if issubclass(type(known.real), kinds)]
        passing = [known.source for known in found if not known.source.isidentifier()]
        groups.append((passing, {id(known.real) for known in found if known.source.isidentifier()}))
    for sources, fixed in groups:
        if len(sources) == 2:
            guards.add(" is not ".join(sources), place)
        elif len(sources) > 2:
            guards.add(f"len({{*map(id, ({', '.join(sources)}))}}) == {len(sources)}", place)
        if sources and fixed:
            guards.add(guards.call(fixed.isdisjoint, f"map(id, [{', '.join(sources)}])"), place)
