"""What a call has changed in its sandbox, and whether compiled code could change it likewise."""

from typing import Any, NamedTuple

import numpy as np

from ..compiler.tracing.tracer import Tracer, actual_of
from ..compiler.tracing.views import owner_of
from ..core.arrays import same_bits
from ..core.trees import leaves
from ..engine.graph import Leaf, Node
from ..engine.value import Value
from .guards import Place, same
from .sandbox import CHANGED_INSIDE, Sandbox, Slot
from .trust import NUMBERS, is_array, is_constant

_ALIASED = (
    "is written in place, and shares its memory with another array that the function uses. Reach "
    "the numbers by one name, such as `w.data`, or make one of the two a .copy()."
)


class Changes(NamedTuple):
    assigned: list[tuple[Slot, Any]]  # each with what it now holds
    written: list[Slot]  # the user's arrays that were changed in place
    grown: list[Any]  # the real dicts that have other keys now
    slots: list[Slot]  # all the places that are still the program's


NONE = Changes([], [], [], [])


def is_changed(box: Sandbox, slot: Slot) -> bool:
    now, given = slot.now(), slot.given
    if slot.start is not None:  # an array of the user's
        if type(given) is Tracer:
            return owner_of(given).version > 0
        return given is not slot.start and not same_bits(given, slot.start)
    if slot.owner is None or not (is_array(slot.real) or type(slot.real) in NUMBERS):
        return now is not given and not (is_constant(now) and same(now, given))
    if type(given) is not Tracer:
        return not _same_numbers(now, slot.real)
    if type(now) is not Tracer or type(now.actual) is not type(slot.real):
        return True
    return now.version > 0 or now.recorder.node(now) is not box.inputs[id(given)].first


def _same_numbers(a: Any, b: Any) -> bool:
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        return a is b
    return same_bits(a, b)


def find(box: Sandbox) -> Changes:
    """All the changes. Any that compiled code could not make is refused."""
    for finish in box.at_end:
        finish()
    for place, is_unchanged in box.unchanged:
        if not is_unchanged():
            box.refuse(place, CHANGED_INSIDE, stores=True)
    grown = _grown(box)
    remade = tuple(f"{box.guards.name_of(real)}[" for real in grown)
    slots = [slot for slot in box.slots if not slot.target.startswith(remade)]
    # Freezing a Value drops its leaf, and with it the gradient.
    dropped = {id(x.real) for x in slots if type(x.real) is Leaf and is_changed(box, x)}
    slots = [slot for slot in slots if id(slot.owner) not in dropped]
    assigned = _assigned(box, slots)
    written = [slot for slot in box.arrays if slot.start is not None and is_changed(box, slot)]
    for slot in written:
        if not is_array(slot.real):
            box.refuse(slot.place, CHANGED_INSIDE, stores=True)
    _check_assigned_are_apart(box, assigned)
    _check_written_are_apart(box, assigned, written)
    return Changes(assigned, written, grown, slots)


def _grown(box: Sandbox) -> list[Any]:
    grown = []
    for place, real, copy, keys in box.growing:
        if set(copy) != set(keys):
            if id(real) not in box.states and not _is_state(dict(copy)):
                box.refuse(place, CHANGED_INSIDE, stores=True)
            grown.append(real)
    return grown


def _assigned(box: Sandbox, slots: list[Slot]) -> list[tuple[Slot, Any]]:
    arguments = {id(slot.given) for slot in box.arrays if not slot.target}
    assigned = []
    for slot in slots:
        new = slot.now()
        # It may keep an argument that is the very one which it kept last time.
        if is_changed(box, slot) or id(new) in arguments and box.line_with(slot.place.key, "STORE"):
            is_another = type(new) in (list, dict) and id(new) in box.originals
            if is_another or not (slot.target and _is_state(new)):
                box.refuse(slot.place, CHANGED_INSIDE, stores=True)
            assigned.append((slot, new))
    return assigned


def _is_state(thing: Any) -> bool:
    if type(thing) in (tuple, list, dict):
        return all(map(_is_state, thing.values() if type(thing) is dict else thing))
    actual = actual_of(thing)
    is_plain = actual is None or type(actual) is bool or is_array(actual) or is_constant(actual)
    return is_plain or issubclass(type(actual), (Value, Node))


def _check_assigned_are_apart(box: Sandbox, assigned: list[tuple[Slot, Any]]) -> None:
    """Compiled code gives each place an array of its own."""
    holders = {id(slot.given) for slot in box.arrays}
    for slot, new in assigned:
        arrays = [x for x in leaves(new) if slot.owner is None and is_array(actual_of(x))]
        for array in arrays:
            owner = id(owner_of(array) if type(array) is Tracer else _base_of(array))
            if owner in holders:
                problem = "is set to an array that has another name too. Assign a .copy()."
                box.refuse(slot.place, problem, stores=True)
            holders.add(owner)


def _check_written_are_apart(
    box: Sandbox, assigned: list[tuple[Slot, Any]], written: list[Slot]
) -> None:
    """Each array has been copied by itself, so a write to one has not reached another."""

    def overlaps(array: Any, others: Any) -> bool:
        return is_array(array) and any(np.may_share_memory(array, x) for x in others if is_array(x))

    for slot, new in assigned:
        if type(new) is Tracer and new.version and slot.owner is not None:
            if overlaps(_held_by(slot), (other.real for other in box.arrays)):
                box.refuse(slot.place, _ALIASED)
    for slot in written:
        others = [other.real for other in box.arrays if other is not slot]
        if overlaps(slot.real, others + [_held_by(s) for s in box.slots if s.owner is not None]):
            box.refuse(slot.place, _ALIASED, stores=True)


def _held_by(slot: Slot) -> Any:
    """The real array of a piece of the library's state, of which `slot.real` may be a copy."""
    if isinstance(slot.owner, Value):
        return slot.owner.raw
    return slot.owner.grad if type(slot.owner) is Leaf else slot.real


def guard_sharing(box: Sandbox, written: list[Slot]) -> None:
    """An array that is written in place stays that very array, and no other overlaps it."""
    guards, arrays = box.guards, [slot.real for slot in written]
    own = set(map(id, written))
    bases = {id(_base_of(array)) for array in arrays}

    def are_apart(*others: Any) -> bool:
        near = (x for x in others if id(_base_of(x)) in bases)
        return not any(np.may_share_memory(x, array) for x in near for array in arrays)

    for slot in written:
        guards.identical(slot.place, slot.real)
        guards.add(f"{guards.name_of(slot.real)}.flags.writeable", slot.place)
    if others := [slot.place.source for slot in box.arrays if written and id(slot) not in own]:
        guards.add(guards.call(are_apart, *others), Place("", "which arrays share memory"))


def _base_of(array: Any) -> Any:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array
