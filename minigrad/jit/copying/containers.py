"""Lists, dicts and sets in a sandbox, whatever their class."""

import collections
import contextlib
import functools
import operator
from collections.abc import Iterator, MutableMapping, MutableSequence
from typing import Any

from ...compiler.tracing.tracer import Tracer
from ...core.trees import leaves
from ...engine.value import Value
from ...nn import Module
from .. import trust
from ..guards import ABSENT, Place, same_items
from ..sandbox import Growing, Sandbox, written
from .classes import class_in
from .proxies import Proxy

MAX_NESTING = 100
SHORT, LONG = 32, 1000  # past the first, one guard covers a list; past the second, see `Long`
_DATA = {*trust.NUMBERS, str, list, dict, tuple}


def label(key: Any) -> str:
    return f"[{key if type(key) in (int, str) else ...!r}]"


def taken_items(box: Sandbox, items: Any, place: Place, holder: str = "") -> list[Any]:
    """Copies of the items of a tuple or the like, which need no guard to stay where they are."""
    holder = holder or box.guards.name_of(items)
    return [
        item
        if type(item) in (float, int, str)
        else box.take(item, place.part(f"{holder}[{i}]", label(i), fixed=True))
        for i, item in enumerate(items)
    ]


def holds_numbers(container: Any) -> bool:
    items = leaves(container)
    are_numbers = (type(x) in (*trust.NUMBERS, Value) or trust.is_array(x) for x in items)
    return 0 < len(items) <= LONG and all(are_numbers)


def passing_container(box: Sandbox, real: Any, place: Place) -> Any:
    """For a tuple, a list or a dict that is made anew from call to call: an argument, or state."""
    guards, kind, source = box.guards, type(real), place.source
    if source.count("[") > MAX_NESTING:
        box.refuse(place, f"is nested over {MAX_NESTING} deep. Flatten it.")
    if not place.fixed:
        guards.of_type(place, kind)
    copy: Any = {} if kind is dict else [None] * len(real)
    _hold_items(box, real, copy, place, they_vary=not place.is_an_argument)
    if issubclass(kind, tuple):
        return tuple.__new__(class_in(box, kind, place), copy)
    return copy if place.fixed else box.remember(real, copy, source)


def _hold_items(box: Sandbox, real: Any, copy: Any, place: Place, they_vary: bool) -> None:
    """Guard each item by itself. The call may assign to it, unless it is in an argument."""
    keys = list(real if type(real) is dict else range(len(real)))
    (box.guards.of_keys if type(real) is dict else box.guards.of_length)(place, keys)
    for key, ours in zip(keys, taken_items(box, keys, place)):
        item = place.part(box.guards.item(place.source, key), label(key))
        if they_vary:
            box.attempt.varying.add(item.source)
        target = "" if place.is_an_argument else item.source
        copy[ours] = box.hold(real[key], item, functools.partial(_item, copy, ours), target)
    box.unchanged.append((place, lambda: len(copy) == len(keys)))


def passing_record(box: Sandbox, real: Any, place: Place) -> Any:
    """The same for an argument that is a dataclass or a namespace."""
    box.unwritten.append(written(place))
    box.guards.of_type(place, type(real))
    fields = Place(f"{place.source}.__dict__", f"vars({place.name})", place.site)
    items = passing_container(box, vars(real), fields)
    copy = trust.record(class_in(box, type(real), place), items)
    box.at_end.append(lambda: items.clear() or items.update(vars(copy)))  # for a change to be seen
    return box.remember(real, copy, place.source)


def fill_sequence(box: Sandbox, real: Any, copy: Any, base: Any, place: Place) -> None:
    """For a list, a deque or a set."""
    guards, name, varying = box.guards, box.guards.name_of(real), box.attempt.varying
    items = list(base.__iter__(real))
    by_item = len(items) <= SHORT or trust.is_array(items[0]) or written(place) in varying
    if type(real) is list and by_item:
        copy += [None] * len(items)
        return _hold_items(box, items, copy, place.part(name), they_vary=False)
    box.unwritten += [written(place)] * (type(real) is list and len(items) <= LONG)
    current = guards.call(base.__iter__, name)
    guards.add(guards.call(same_items, current, guards.name_of(items)), place)
    holder = name if type(real) is list else f"[*{current}]"
    items = taken_items(box, items, place, holder)
    (base.update if base is set else base.extend)(copy, items)
    if type(real) is set:
        copy.order = items
    given = list(base.__iter__(copy))
    box.unchanged.append((place, lambda: same_items(base.__iter__(copy), given)))


def _in_order(self: Any) -> Iterator[Any]:
    order = getattr(self, "order", ())  # which one that is made from a copy lacks
    is_as_given = len(self) == len(order) and self.issuperset(order)
    return iter(order) if is_as_given else super(type(self), self).__iter__()


# The classes for copies of sets, whose own hashes would give another order.
ORDERED: dict[type, Any] = {
    kind: type(kind.__name__, (kind,), {"__slots__": ("order",), "__iter__": _in_order})
    for kind in (set, frozenset)
}


def _item(container: Any, key: Any) -> Any:
    if issubclass(type(container), dict):
        return dict.get(container, key, ABSENT)
    return container[key] if key < len(container) else ABSENT


def fill_mapping(box: Sandbox, real: Any, copy: Any, base: Any, place: Place) -> None:
    """For a dict or a view of one. An optimizer's numbers are inputs from the start."""
    guards, name = box.guards, box.guards.name_of(real)
    items = list(base.items(real))
    keys = [key for key, _ in items]
    owner, is_state = box.states.get(id(real)) or box.groups.get(id(real)), id(real) in box.states
    is_exact = type(real) is base and base is not collections.defaultdict

    if is_state and keys and trust.is_pure(type(owner)) and hasattr(owner, "update"):
        pass  # a built-in rule keeps the same entries for given options, and reads each of them
    elif is_exact and (owner or not keys or (len(keys) == 1 and type(keys[0]) is str)):
        guards.of_length(place.part(name), keys)
    elif is_exact and all(type(key) is str for key in keys):
        guards.of_keys(place.part(name), keys)
    else:
        current = guards.call(base.keys, name)
        guards.add(guards.call(same_items, current, guards.name_of(keys)), place)

    our_keys = taken_items(box, keys, place)
    put = base.__setitem__ if issubclass(base, dict) else dict.__setitem__
    is_assignable = issubclass(base, dict) and (is_exact or trust.is_pure(type(real)))
    for (key, item), our_key in zip(items, our_keys):
        target = guards.item(name, key)
        source = target if is_exact else guards.call(dict.get, name, guards.literal(key))
        its_place = place.part(source, label(key))
        if place.source.endswith(".__dict__"):
            its_place = Place(source, f"{place.name}.{key}", None, key)
        now = functools.partial(_item, copy, our_key)
        if is_state or (owner and key == "lr"):
            given = box.hold_state(item, its_place, now, owner, type(item) in trust.NUMBERS)
        else:
            given = box.hold(item, its_place, now, target if is_assignable else "")
        put(copy, our_key, given)

    if is_state or type(real) in (dict, collections.defaultdict, collections.Counter):
        box.growing.append(Growing(place, real, copy, our_keys))
    else:
        keys_of = base.keys if issubclass(base, dict) else dict.keys
        box.unchanged.append((place, lambda: same_items(keys_of(copy), our_keys)))


def is_long(box: Sandbox, thing: Any) -> bool:
    """The parameters of a model and their state are all used, and by code that tests types."""
    if type(thing) not in LONG_KINDS or _size(thing) <= LONG:
        return False
    first = next(iter(_items(thing)))
    return not issubclass(type(first), (Value, Module)) and id(first) not in box.states


def _items(container: Any) -> Any:
    return container.values() if type(container) is dict else container


def _size(container: Any, depth: int = 4) -> int:
    """How many items a copy would guard, with those of rows that hold plain data."""
    if len(container) > LONG or not depth:
        return len(container)
    rows = [x for x in _items(container) if type(x) in (list, dict, tuple) and x]
    rows = [x for x in rows if type(next(iter(_items(x)))) in _DATA]
    if len(rows) < len(container):
        return len(container)
    sizes = (_size(row, depth - 1) for row in rows)
    return sum(1 if size > LONG else size for size in sizes)  # a long one looks after itself


class Long(Proxy):
    """A long list, dict, deque or set. A call that looks up a few items guards only those."""

    _copy: Any = None  # of all of it, once that is needed

    @functools.cached_property
    def _name(self) -> str:
        self._box.guards.identical(self._place, self._real)
        return self._box.guards.name_of(self._real)

    def _pinned(self) -> Any:
        if self._copy is None:
            kind, _ = type(self._real), self._name
            self._copy = kind((), self._real.maxlen) if kind is collections.deque else kind()
            fill = fill_mapping if kind is dict else fill_sequence
            fill(self._box, self._real, self._copy, kind, self._place)
        return self._copy

    def _is_quick(self, key: Any) -> bool:
        return self._copy is None and type(key) in (int, str)

    def _read(self, source: str, answer: Any, suffix: str = "") -> Any:
        return self._box.take(answer, self._place.part(source, suffix))

    def __len__(self) -> int:
        if self._copy is not None:
            return len(self._copy)
        return operator.index(self._read(f"len({self._name})", len(self._real)))

    def __bool__(self) -> bool:
        if self._copy is not None:
            return bool(self._copy)
        return self._read(f"bool({self._name})", bool(self._real))

    def __contains__(self, key: Any) -> bool:
        if not self._is_quick(key):
            return key in self._pinned()
        return self._read(f"({key!r} in {self._name})", key in self._real)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is Tracer:
            key = key.recorder.untraced(key, "use as a key or an index of a list")
        if type(key) is slice and type(self._real) is list and self._copy is None:
            return [self[i] for i in range(*key.indices(len(self)))]
        if self._is_quick(key):
            with contextlib.suppress(LookupError):
                return self._read(f"{self._name}[{key!r}]", self._real[key], label(key))
        return self._pinned()[key]

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._real, name)
        if name == "maxlen":
            return self._read(f"{self._name}.maxlen", member)
        if name == "get":
            return lambda key, default=None: self[key] if key in self else default  # noqa: SIM401
        return getattr(self._pinned(), name)


# Registering is what lets `match` take these for a sequence and a mapping.
LongList: Any = MutableSequence.register(type("LongList", (Long,), {}))
LongDict: Any = MutableMapping.register(type("LongDict", (Long,), {}))
LONG_KINDS: dict[type, Any] = {list: LongList, dict: LongDict, set: Long}
LONG_KINDS[collections.deque] = LongList
