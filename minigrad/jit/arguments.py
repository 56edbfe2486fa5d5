"""A call's arguments in a sandbox. The next call brings others, so only their form is guarded."""

from typing import Any

import numpy as np

from ..core.arrays import read_only
from ..engine.value import Value
from .copying import classes, copies
from .copying.containers import label, taken_items
from .guards import Place, native_ready, same_items, same_keys
from .records import is_record, record
from .sandbox import Sandbox, Slot
from .trust import KERNEL_DTYPES, NUMBERS, is_array

MAX_NESTING = 100


def take(box: Sandbox, given: Any, place: Place, depth: int = 0) -> Any:
    kind = type(given)
    if depth > MAX_NESTING:
        box.refuse(place, f"is nested over {MAX_NESTING} deep. Flatten it.")
    if kind in NUMBERS and (box.varies(place) or isinstance(given, (float, np.floating))):
        return box.input(given, place, setting=True)
    if id(given) in box.copies and kind is not tuple:
        return box.take(given, place)
    if kind in (list, tuple, dict) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return _take_container(box, given, place, depth)
    if kind in (np.ndarray, np.memmap) and given.dtype.char in KERNEL_DTYPES:
        return _take_array(box, given, place)
    if kind is Value:
        return copies.passing_value(box, given, place)
    if box.varies(place) and is_record(given):
        return _take_record(box, given, place, depth)
    return box.take(given, place)


def _take_array(box: Sandbox, given: Any, place: Place) -> Any:
    native, array = place, given
    if not (is_array(given) and given.flags.c_contiguous):
        box.guards.of_type(place, type(given))
        native = place.part(box.guards.call(native_ready, place.source))
        array = given if is_array(given) else native_ready(given)
    copy = box.input(
        read_only(array), native, False, native_ready(array) if native is not place else array
    )
    box.arrays.append(Slot(place, "", given, copy, lambda: copy))
    return box.remember(given, copy, place.source)


def _take_record(box: Sandbox, given: Any, place: Place, depth: int) -> Any:
    box.guards.of_type(place, type(given))
    fields = Place(f"{place.source}.__dict__", f"vars({place.name})", place.site)
    items = _take_container(box, vars(given), fields, depth)
    copy = record(classes.class_in(box, type(given), place), items)
    _keep_as_it_is(box, vars(copy), place)
    return box.remember(given, copy, place.source)


def _take_container(box: Sandbox, given: Any, place: Place, depth: int) -> Any:
    guards, kind = box.guards, type(given)
    if depth:
        guards.of_type(place, kind)
    keys: Any = list(given) if kind is dict else range(len(given))
    if not given:
        guards.add(f"not {place.source}", place)
    elif kind is not dict:
        guards.add(f"len({place.source}) == {len(given)}", place)
    elif all(type(key) is str for key in keys):
        guards.add(f"[*{place.source}] == {guards.name_of(keys)}", place)
    else:
        guards.add(guards.call(same_keys, place.source, guards.name_of(keys)), place)
    items = [
        take(box, given[key], place.part(guards.item(place.source, key), label(key)), depth + 1)
        for key in keys
    ]
    if issubclass(kind, tuple):
        return tuple.__new__(classes.class_in(box, kind, place), items)
    copy = dict(zip(taken_items(box, keys, place), items)) if kind is dict else items
    _keep_as_it_is(box, copy, place)
    return box.remember(given, copy, place.source) if depth else copy


def _keep_as_it_is(box: Sandbox, container: Any, place: Place) -> None:
    def contents() -> list[Any]:
        return [*container, *container.values()] if type(container) is dict else [*container]

    before = contents()
    box.unchanged.append((place, lambda: same_items(contents(), before)))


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
