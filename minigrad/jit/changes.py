"""What a call has changed, whether compiled code could change it likewise, and how to undo it."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..compiler.tracing.tracer import Tracer, actual_of
from ..compiler.tracing.views import owner_of
from ..core.arrays import copied, same_bits
from ..core.interrupts import completely
from ..core.trees import leaves
from ..engine.graph import Leaf, Node
from ..engine.value import Value
from ..transforms.aliases import base_of
from .guards import ABSENT, Guards, Place, same
from .sandbox import CHANGED_INSIDE, HUGE_ARRAY, Growing, Sandbox, Slot
from .trust import NUMBERS, is_array, is_constant

_ALIASED = (
    "is written in place, and shares its memory with another array that the function uses. Reach "
    "the numbers by one name, such as `w.data`, or make one of the two a .copy()."
)


class Changes(NamedTuple):
    assigned: list[tuple[Slot, Any]]  # each with what it now holds
    written: list[Slot]  # the user's arrays that were changed in place
    grown: list[Growing]  # the dicts that have other keys now
    slots: list[Slot]  # all the places that are still the program's


def is_changed(box: Sandbox, slot: Slot) -> bool:
    now, given = slot.now(), slot.given
    if slot.start is not None:  # an array of the user's
        if type(given) is Tracer:
            return owner_of(given).version > 0
        return given is not slot.start and not same_bits(given, slot.start)
    if slot.owner is None or not (is_array(slot.real) or type(slot.real) in NUMBERS):
        return now is not given and not (is_constant(now) and same(now, given))
    if type(now) is not Tracer or type(now.actual) is not type(slot.real):
        return True
    return now.version > 0 or now.recorder.node(now) is not box.inputs[id(given)].node


def find(box: Sandbox) -> Changes:
    """All the changes. Any that compiled code could not make is refused."""
    for finish in box.at_end:
        finish()
    for place, is_unchanged in box.unchanged:
        if not is_unchanged():
            box.refuse(place, CHANGED_INSIDE, stores=True)
    grown = [x for x in box.growing if x.has_grown()]
    for place, real, copy, _ in grown:
        if id(real) not in box.states and not _is_state(dict(copy)):
            box.refuse(place, CHANGED_INSIDE, stores=True)
    remade = tuple(f"{box.guards.name_of(x.real)}[" for x in grown)
    slots = [slot for slot in box.slots if not slot.target.startswith(remade)]
    # Freezing a Value drops its leaf, and with it the gradient.
    dropped = {id(x.real) for x in slots if type(x.real) is Leaf and is_changed(box, x)}
    slots = [slot for slot in slots if id(slot.owner) not in dropped]
    assigned = [(slot, slot.now()) for slot in slots if is_changed(box, slot)]
    for slot, new in assigned:
        is_another = type(new) in (list, dict) and id(new) in box.originals
        if is_another or not (slot.target and _is_state(new)):
            box.refuse(slot.place, CHANGED_INSIDE, stores=True)
    written = [slot for slot in box.arrays if slot.start is not None and is_changed(box, slot)]
    _check_writes(box, written, [x for x, new in assigned if type(new) is Tracer and new.version])
    return Changes(assigned, written, grown, slots)


def _is_state(thing: Any) -> bool:
    if type(thing) in (tuple, list, dict):
        return all(map(_is_state, thing.values() if type(thing) is dict else thing))
    actual = actual_of(thing)
    is_plain = actual is None or type(actual) is bool or is_array(actual) or is_constant(actual)
    return is_plain or issubclass(type(actual), (Value, Node))


def _check_writes(box: Sandbox, written: list[Slot], overwritten: list[Slot]) -> None:
    """Each array has been copied by itself, so a write to one has not reached another."""
    ours = [slot for slot in box.slots if slot.owner is not None]
    for slot in [*written, *(slot for slot in overwritten if slot.owner is not None)]:
        array, is_users = _held_by(slot), slot.owner is None
        if is_users and not is_array(array):
            box.refuse(slot.place, CHANGED_INSIDE, stores=True)
        others = [_held_by(x) for x in box.arrays + ours * is_users if x is not slot]
        if any(is_array(x) and np.may_share_memory(array, x) for x in others):
            box.refuse(slot.place, _ALIASED, stores=is_users)


def _held_by(slot: Slot) -> Any:
    """The real array in a place, of which `slot.real` may be a copy."""
    if isinstance(slot.owner, Value):
        return slot.owner.raw
    return slot.owner.grad if type(slot.owner) is Leaf else slot.real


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


def is_replaced(slot: Slot, changes: Changes) -> bool:
    """Whether the call assigns to the place of this array, so that the next will find another."""
    before = (x.real for x, _ in changes.assigned if x.owner is None)
    return any(x is slot.real for held in before for x in leaves(held))


def guard_sharing(box: Sandbox, changes: Changes) -> None:
    """No array overlaps one that is written in place. Unless replaced, it stays that very array."""
    guards, written = box.guards, []
    held = [*box.arrays, *(x for x in box.slots if x.owner is not None and is_array(x.real))]
    for slot in changes.written:
        if is_replaced(slot, changes):
            rest = ", ".join(x.place.source for x in held if x is not slot)
            guards.add(f"{slot.place.source}.flags.writeable", slot.place)
            guards.add(guards.call(_are_apart, f"[{slot.place.source}]", f"[{rest}]"), slot.place)
        else:
            written.append(slot)
    arrays = [slot.real for slot in written]
    own = set(map(id, written))
    bases = {id(base_of(array)) for array in arrays}

    def are_apart(*others: Any) -> bool:
        near = (x for x in others if id(base_of(x)) in bases)
        return not any(np.may_share_memory(x, array) for x in near for array in arrays)

    for slot in written:
        guards.identical(slot.place, slot.real)
        guards.add(f"{guards.name_of(slot.real)}.flags.writeable", slot.place)
    if others := [slot.place.source for slot in box.arrays if written and id(slot) not in own]:
        guards.add(guards.call(are_apart, *others), Place("", "which arrays share memory"))


def guard_no_aliases(box: Sandbox) -> None:
    """No two of the user's arrays and Values overlap, unless both stay the same objects."""
    places = [slot.place for slot in box.arrays]
    places += [place.part(f"{place.source}.raw") for place in box.values.values()]
    passing = [x.source for x in places if x.is_an_argument or box.varies(x)]
    fixed = [x.source for x in places if x.source not in passing]
    test = box.guards.call(_are_apart, f"[{', '.join(passing)}]", f"[{', '.join(fixed)}]")
    box.guards.add(test, Place("", "which arrays share memory"))


def _are_apart(passing: list[Any], fixed: list[Any]) -> bool:
    pairs = itertools.chain(itertools.combinations(passing, 2), itertools.product(passing, fixed))
    return not any(itertools.starmap(np.may_share_memory, pairs))


class Undo:
    """Puts back some real places, and dicts that may gain keys, if a real call raises."""

    def __init__(self, guards: Guards, slots: list[Slot], dicts: list[Any]) -> None:
        slots = [slot for slot in slots if slot.target and slot.real is not ABSENT]
        self.namespace, self.dicts = guards.namespace, dicts
        self.targets = ", ".join(f"{x.target}{'[...]' * (x.start is not None)}" for x in slots)
        self._sources = ", ".join(_kept(guards, slot) for slot in slots)

    @functools.cached_property
    def read(self) -> Callable[..., list[Any]]:
        """Gives what the places hold, for a call's `args` and `kwargs`."""
        return eval(f"lambda args, kwargs: [{self._sources}]", self.namespace)

    def put_back(self, args: Any, kwargs: Any, values: list[Any]) -> None:
        names = {"args": args, "kwargs": kwargs, "values": values}
        exec(f"[{self.targets}] = values", self.namespace, names)

    def prepare(self, args: Any, kwargs: Any) -> Callable[[], None]:
        """Call before the change. It gives the function that puts all back."""
        try:
            values, contents = self.read(args, kwargs), list(map(dict, self.dicts))
        except (LookupError, AttributeError):  # this call has other arguments or other state
            return lambda: None

        def undo() -> None:
            self.put_back(args, kwargs, values)
            for real, items in zip(self.dicts, contents):
                real.clear()
                real.update(items)

        return functools.partial(completely, undo)


def _kept(guards: Guards, slot: Slot) -> str:
    """An expression for what a place holds, which the call cannot write into."""
    holder, _, field = slot.target.rpartition(".")
    if isinstance(slot.owner, Value) and field == "raw":
        return guards.call(_numbers_of, holder)
    if type(slot.owner) is Leaf and field == "grad":
        return guards.call(_gradient_of, holder)
    is_written = slot.start is not None or (type(slot.given) is Tracer and slot.given.version > 0)
    # An optimizer's native step overwrites its state, but only while nothing else holds that.
    is_written |= slot.owner is not None and 1 < getattr(slot.real, "size", 1) <= HUGE_ARRAY
    return guards.call(copied, slot.target) if is_written else slot.target


def _numbers_of(value: Value) -> Any:
    """As after a native call, an array that the user has kept is the Value's no longer."""
    if value.exposed:
        value.assign(copied(value.raw))
    return value.raw


def _gradient_of(leaf: Leaf) -> Any:
    if leaf.grad_exposed:
        leaf.grad, leaf.grad_exposed = copied(leaf.grad), False
    return leaf.grad
