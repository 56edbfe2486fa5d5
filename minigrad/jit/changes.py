"""What a call has changed in its sandbox, and whether compiled code could change it likewise."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler.tracing.tracer import Tracer, actual_of
from ..compiler.tracing.views import owner_of
from ..trees import leaves
from ..value import Value
from .guards import ABSENT, Place, same, same_items
from .sandbox import CHANGED_INSIDE, Sandbox, Slot
from .trust import NUMBERS, is_array, is_plain_value, is_pure

_ALIASED = (
    "is written in place, and shares its memory with another array that the function uses. Reach "
    "the numbers by one name, such as `w.data`, or make one of the two a .copy()."
)


class Changes(NamedTuple):
    assigned: list[tuple[Slot, Any]]  # each with what it now holds
    written: list[Slot]  # the user's arrays that were changed in place
    grown: list[tuple[Any, Any]]  # each real dict that has other keys now, with its copy

    def sets_up(self, box: Sandbox) -> bool:
        """Whether the call made state of the user's own design, as only a first call does."""
        owners = [box.states.get(id(real), (None,))[0] for real, _ in self.grown]
        return any(owner is None or not is_pure(type(owner)) for owner in owners) or any(
            slot.owner is None and (slot.real is None or slot.real is ABSENT)
            for slot, _ in self.assigned
        )


def is_changed(box: Sandbox, slot: Slot) -> bool:
    now, given = slot.now(), slot.given
    if slot.start is not None:  # an array of the user's
        if type(given) is Tracer:
            return owner_of(given).version > 0
        return given is not slot.start and given.tobytes() != slot.start.tobytes()
    if slot.owner is None or not (is_array(slot.real) or type(slot.real) in NUMBERS):
        is_constant = is_plain_value(now) or type(now) is tuple and all(map(is_plain_value, now))
        return now is not given and not (is_constant and same(now, given))
    if type(given) is not Tracer:
        return not _same_numbers(now, slot.real)
    if type(now) is not Tracer or type(now.actual) is not type(slot.real):
        return True
    return now.recorder.node(now) is not box.inputs[id(given)].first


def _same_numbers(a: Any, b: Any) -> bool:
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        return a is b
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()


def find(box: Sandbox) -> Changes:
    """All the changes. Any that compiled code could not make is refused."""
    for finish in box.at_end:
        finish()
    for place, is_unchanged in box.unchanged:
        if not is_unchanged():
            box.refuse(place, CHANGED_INSIDE, stores=True)
    grown = []
    for place, real, copy, keys in box.growing:
        if not same_items(copy, keys) and set(copy) != set(keys):
            is_state = id(real) in box.states
            if not (is_state or all(map(_is_state, copy.values()))):
                box.refuse(place, CHANGED_INSIDE, stores=True)
            grown.append((real, copy))
    remade = tuple(f"{box.guards.name_of(real)}[" for real, _ in grown)
    slots = [slot for slot in box.slots if not slot.target.startswith(remade)]
    arguments = {id(slot.given) for slot in box.arrays if not slot.target}

    def keeps_an_argument(slot: Slot) -> bool:  # which may be the very one that it kept last time
        return id(slot.now()) in arguments and bool(box.line_with(slot.place.key, "STORE"))

    assigned = [(s, s.now()) for s in slots if is_changed(box, s) or keeps_an_argument(s)]
    for slot, new in assigned:
        is_count = slot.owner is not None and type(actual_of(new)) in NUMBERS
        is_another = type(new) in (list, dict) and id(new) in box.originals
        if is_another or not (slot.target and (is_count or _is_state(new))):
            box.refuse(slot.place, CHANGED_INSIDE, stores=True)
    written = [slot for slot in box.arrays if slot.start is not None and is_changed(box, slot)]
    for slot in written:
        if not is_array(slot.real):
            box.refuse(slot.place, CHANGED_INSIDE, stores=True)
    changes = Changes(assigned, written, grown)
    _check_sharing(box, changes)
    return changes


def _is_state(thing: Any) -> bool:
    """An integer is not: a counter is there to be looked at, which would take a trace a call."""
    if type(thing) in (tuple, list, dict):
        return all(map(_is_state, thing.values() if type(thing) is dict else thing))
    actual = actual_of(thing)
    return (
        actual is None or is_array(actual) or type(actual) in (bool, float, np.float64, np.float32)
    )


def _check_sharing(box: Sandbox, changes: Changes) -> None:
    """Compiled code takes each array to have memory of its own."""
    holders = {id(slot.given) for slot in box.arrays}
    for slot, new in changes.assigned:
        arrays = [x for x in leaves(new) if is_array(actual_of(x))]
        for array in arrays if slot.owner is None else ():
            owner = id(owner_of(array) if type(array) is Tracer else _base_of(array))
            if owner in holders:
                problem = "is set to an array that has another name too. Assign a .copy()."
                box.refuse(slot.place, problem, stores=True)
            holders.add(owner)

    def overlaps(array: Any, slots: list[Slot]) -> bool:
        return any(
            slot.real is not array and np.may_share_memory(array, slot.real) for slot in slots
        )

    for slot, new in changes.assigned if box.arrays else ():
        if type(new) is Tracer and new.version and slot.owner is not None:
            kept = getattr(slot.owner, "_data" if isinstance(slot.owner, Value) else "grad", None)
            if is_array(kept) and overlaps(kept.view(), box.arrays):
                box.refuse(slot.place, _ALIASED)
    for slot in changes.written:
        own = [
            x
            for value in box.values
            for x in (value._data, getattr(value._node, "unspent", 0) and value._node.grad)
        ]
        if overlaps(slot.real, box.arrays) or any(
            np.may_share_memory(slot.real, x) for x in own if is_array(x)
        ):
            box.refuse(slot.place, _ALIASED, stores=True)


def guard_sharing(box: Sandbox, written: list[Slot]) -> None:
    """An array that is written in place stays that very array, and no other overlaps it."""
    guards, arrays = box.guards, [slot.real for slot in written]
    bases = {id(_base_of(array)) for array in arrays}

    def are_apart(*others: Any) -> bool:
        near = (x for x in others if id(_base_of(x)) in bases)
        return not any(np.may_share_memory(x, array) for x in near for array in arrays)

    for slot in written:
        guards.identical(slot.place, slot.real)
        guards.add(f"{guards.name_of(slot.real)}.flags.writeable", slot.place)
    if others := [slot.place.source for slot in box.arrays if written and slot not in written]:
        guards.add(guards.call(are_apart, *others), Place("", "which arrays share memory"))


def _base_of(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array
