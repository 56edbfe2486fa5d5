"""Arrays and Values in a sandbox."""

import copy
import functools
import weakref
from typing import Any

import numpy as np

from ...compiler.tracing.errors import TraceError
from ...core.arrays import copied, read_only
from ...core.frames import users_line
from ...engine.graph import Leaf, Node
from ...engine.value import Value, wrap
from ...engine.writes import View
from ..guards import Place, fingerprint, native_ready
from ..sandbox import Sandbox, Slot
from ..trust import KERNEL_DTYPES, is_array
from .classes import guard_shared_class
from .containers import taken_items

LARGE_ARRAY = 4096  # entries; comparing more at each call would cost more than passing them in
# No later call is like the one that gives parameters their first gradients. Tracing it only brings
# errors sooner, which is not worth the wait for a model of more parameters than this.
MAX_FIRST_GRADIENTS, _HAS_GRADIENTS = 100, "the gradients"
_NOT_MADE, _NO_NUMBERS = (Leaf, type(None)), np.empty(0)


class Sealed(Node):
    """Stands where a graph would be, had compiled code kept one."""

    __slots__ = ()
    op = None

    @property
    def grad(self) -> Any:  # type: ignore[override]
        raise TraceError(
            "the gradient of an inner node does not cross into or out of a compiled function. "
            "Read `.grad` where backward() is called, and return it." + users_line()
        )

    @property
    def parents(self) -> Any:  # type: ignore[override]
        raise TraceError(
            "a gradient cannot cross into or out of this compiled function, as when it has a "
            "backward pass of its own or calls a mg.primitive. Call backward() inside it, "
            "compile the whole computation, or cut the graph with .detach()." + users_line()
        )


def copy_array(box: Sandbox, real: np.ndarray, place: Place) -> Any:
    """A small array is a constant until it changes. Any other is an input."""
    guards = box.guards
    if place.is_an_argument and type(real) in (np.ndarray, np.memmap):
        if real.dtype.char in KERNEL_DTYPES:
            return _array_argument(box, real, place)
    if type(real) is np.memmap:
        guards.identical(place, real)
        place = place.part(guards.call(np.asarray, guards.name_of(real)))
    array = np.asarray(real) if type(real) is np.memmap else real
    is_huge = box.only_lends(array, place) and not place.plain
    start = read_only(array) if is_huge else copy.copy(array)
    given = start if is_huge else copy.copy(start)

    if is_huge and is_array(array) and array.flags.fnc:  # so that no call has to copy it
        guards.of_type(place, np.ndarray)
        given = box.input(start.T, place.part(f"{place.source}.T"), setting=True).T
    elif is_array(array) and not place.plain and (array.size > LARGE_ARRAY or box.varies(place)):
        given.flags.writeable = array.flags.writeable and not is_huge
        given = box.input(given, place, setting=True, real=start)
    else:
        guards.gives(place, fingerprint, fingerprint(start))
        if array.dtype == object:  # the fingerprint has the addresses of its items
            items = start.ravel().tolist()
            for index, item in zip(np.ndindex(array.shape), taken_items(box, items, place)):
                given[index] = item
            start = given.copy("K")
        # A write that happens to change no number must not pass unseen.
        given.flags.writeable = array.flags.writeable and (place.plain or not box.trace.live)
    box.arrays.append(Slot(place, place.source, array, given, lambda: given, start=start))
    return box.remember(real, given, place.source)


def _array_argument(box: Sandbox, given: Any, place: Place) -> Any:
    native, array = place, given
    if not (is_array(given) and given.flags.c_contiguous):
        box.guards.of_type(place, type(given))
        native = place.part(box.guards.call(native_ready, place.source))
        array = given if is_array(given) else native_ready(given)
    real = array if native is place else native_ready(array)
    copy = box.input(read_only(array), native, False, real)
    box.arrays.append(Slot(place, "", given, copy, lambda: copy))
    return box.remember(given, copy, place.source)


def copy_value(box: Sandbox, real: Value, place: Place, source: str) -> Value:
    if not source.isidentifier():
        box.guards.of_type(place, Value)
    guard_shared_class(box, Value)
    fill_value(box, real, copy := box.remember(real, object.__new__(Value), source), place, source)
    return copy


def fill_value(box: Sandbox, real: Value, copy: Value, place: Place, source: str) -> None:
    """`source` reads the Value. Unless it is a fixed name, the next call may bring another."""
    guards, is_fixed = box.guards, source.isidentifier()
    box.values[real] = place.part(source)
    data = place.part(f"{source}.raw", ".data")
    # Whoever holds a lent array may write into it while the call runs.
    numbers = copied(real.raw) if real.exposed else real.raw
    now = functools.partial(getattr, copy, "raw")
    copy.raw, copy.exposed = box.hold_state(numbers, data, now, real, False), False
    # A write to a view would reach its real source, so the copy of one takes no writes.
    copy.view_of = View(real, None, {}) if real.is_view() else None
    witness = wrap(_NO_NUMBERS, None)  # a view, which goes out of date if the copy is written to
    View(copy, None, {}).follow(witness)
    box.at_end.append(functools.partial(_check_views, box, real, witness, place.part(source)))
    for name in ("pictured", "in_a_layer", "declared"):
        if hasattr(real, name):
            setattr(copy, name, getattr(real, name))

    link = place.part(f"{source}.node", ".requires_grad")
    node, label = real.node, real.label
    is_fixed = is_fixed and not box.varies(link)
    if is_fixed:
        guards.identical(link, node)
    elif node is None or type(node) is Leaf:
        guards.of_type(link, type(node))
    else:
        guards.add(f"type({link.source}) not in {guards.name_of(_NOT_MADE)}", link)
    ours: Any = Leaf(node.label) if type(node) is Leaf else node and Sealed()
    copy.node = ours
    box.slots.append(Slot(link, link.source, node, ours, functools.partial(getattr, copy, "node")))
    box.unchanged.append((place.part(source, ".label"), lambda: copy.label == label))
    if type(node) is Leaf:
        box.leaves_copied += 1
        _fill_leaf(box, node, ours, place.part(guards.name_of(node) if is_fixed else link.source))
    elif node is not None:
        ours.label, ours.born = label, getattr(node, "born", 0)


def _check_views(box: Sandbox, real: Value, witness: Value, place: Place) -> None:
    """Compiled code would write to a Value without telling its views."""
    if type(witness).is_outdated:
        if not _stands_alone(real):
            box.refuse(place, "is written to, and has a view. Make that view a .copy().")
        box.guards.add(box.guards.call(_stands_alone, place.source), place)


def _stands_alone(value: Value) -> bool:
    watches = [getattr(ref, "view", None) for ref in weakref.getweakrefs(value)]
    return not value.is_view() and all(view is None or view() is None for view in watches)


def _fill_leaf(box: Sandbox, real: Leaf, copy: Leaf, place: Place) -> None:
    copy.born, grad = real.born, copied(real.grad) if real.grad_exposed else real.grad
    if grad is None and box.leaves_copied > MAX_FIRST_GRADIENTS and "backward" in box.names:
        if _HAS_GRADIENTS not in box.attempt.varying:
            box.attempt.varying.add(_HAS_GRADIENTS)
            box.trace.close()  # the rest runs unrecorded, to find what the call changes

    def field(name: str) -> tuple[Place, Any]:
        return place.part(f"{place.source}.{name}", ".grad"), functools.partial(getattr, copy, name)

    copy.grad = box.hold_state(grad, *field("grad"), real, False)
    copy.unspent = box.hold_state(real.unspent, *field("unspent"), real, False)
    users, now = field("spent_by")
    copy.spent_by = spent_by = real.spent_by
    box.guards.add(f"{users.source} == {spent_by}", users)
    box.slots.append(Slot(users, users.source, spent_by, spent_by, now, real))
