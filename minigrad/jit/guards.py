"""Guards: Python expressions that are true for as long as a trace still holds.

They are kept as source, to be joined into one function. Objects appear in them under made-up
names, and a user's own text only as a quoted string or a checked identifier.
"""

import copy
import keyword
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import as_array
from ..compiler.ir import usual
from .bytecode import Site

ABSENT: Any = object()


@dataclass(eq=False, slots=True)
class Place:
    """Somewhere that a value is kept: an attribute, an item, a variable or an argument."""

    source: str  # reads it, and is the target that writes it
    name: str  # what the user calls it
    site: Site
    holder: Any = None  # None where we may not put a tracer
    key: Any = None
    is_item: bool = False

    def get(self) -> Any:
        if not self.is_item:
            return getattr(self.holder, self.key, ABSENT)
        if type(self.holder) is dict:
            return self.holder.get(self.key, ABSENT)
        return self.holder[self.key]

    def set(self, value: Any) -> None:
        (operator.setitem if self.is_item else setattr)(self.holder, self.key, value)


@dataclass(eq=False, slots=True)
class Slot:
    """A place whose value is an input of the compiled code, or is state that it may set."""

    place: Place
    value: Any  # what it held when it was found
    traced: bool
    writable: bool
    setting: bool = False  # Python may look at it; see `Trace`


class Guard(NamedTuple):
    source: str
    place: Place
    on_state: bool = False  # the function itself may make it false


class Guards:
    def __init__(self) -> None:
        self.all: list[Guard] = []
        self.namespace: dict[str, Any] = {}
        self._tests: list[Callable[..., Any]] = []

    def name_of(self, thing: Any) -> str:
        name = f"c{id(thing):x}"
        self.namespace[name] = thing
        return name

    def call(self, function: Any, *arguments: str) -> str:
        return f"{self.name_of(function)}({', '.join(arguments)})"

    def attribute_place(
        self, holder: Any, key: str, name: str, site: Site, source: str = ""
    ) -> Place:
        source = source or self.name_of(holder)
        is_plain = key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
        source = f"{source}.{key}" if is_plain else f"{source}.__dict__[{key!r}]"
        return Place(source, name, site, holder, key)

    def item_place(self, holder: Any, key: Any, owner: Place, name: str = "") -> Place:
        source = self.item(self.name_of(holder), key)
        if isinstance(holder, dict) and type(holder) is not dict:  # a defaultdict would grow
            source = self.call(dict.get, self.name_of(holder), self.name_of(key))
        name = name or f"{owner.name}[{key if type(key) in (int, str) else ...!r}]"
        swappable = holder if type(holder) in (list, dict) else None
        return Place(source, name, owner.site, swappable, key, is_item=True)

    def item(self, source: str, key: Any) -> str:
        return f"{source}[{key!r}]" if type(key) in (str, int) else f"{source}[{self.name_of(key)}]"

    def add(self, source: str, place: Place, on_state: bool = False) -> None:
        self.all.append(Guard(source, place, on_state))

    def identical(self, place: Place, thing: Any, on_state: bool = False) -> None:
        name = repr(thing) if thing is None or type(thing) is bool else self.name_of(thing)
        self.add(f"{place.source} is {name}", place, on_state)

    def of_type(self, place: Place, kind: type) -> None:
        self.add(f"type({place.source}) is {self.name_of(kind)}", place)

    def of_length(self, place: Place, container: Any, on_state: bool = False) -> None:
        self.add(f"len({self.name_of(container)}) == {len(container)}", place, on_state)

    def equal(self, place: Place, value: Any) -> None:
        """The place holds an equal constant, or an array or a table with the same contents."""
        if isinstance(value, np.ndarray):
            snapshot = self.name_of(_fingerprint(value))
            self.add(f"{self.call(_fingerprint, place.source)} == {snapshot}", place)
        elif hasattr(type(value), "equals"):
            snapshot = self.name_of(copy.deepcopy(value))
            self.add(self.call(_same_table, place.source, snapshot), place)
        else:
            name = self.name_of(value)
            self.add(f"({place.source} is {name} or {self.call(_same, place.source, name)})", place)

    def same_items(self, place: Place, items: Iterable[Any]) -> None:
        self.add(self.call(_same_items, self.name_of(items), self.name_of(tuple(items))), place)

    def same_keys(self, place: Place, mapping: Any) -> None:
        """In the same order too, since the function may loop over them."""
        if all(type(key) is str for key in mapping):
            self.add(f"[*{self.name_of(mapping)}] == {self.name_of(list(mapping))}", place)
        else:
            self.same_items(place, mapping)

    def failing(self, args: Any, kwargs: Any) -> Iterable[Guard]:
        while new := self.all[len(self._tests) : len(self._tests) + 32]:  # parsing takes memory
            tests = "".join(f"lambda args, kwargs: {guard.source}," for guard in new)
            self._tests += eval(f"[{tests}]", self.namespace)
        for guard, test in zip(self.all, self._tests):
            try:
                if test(args, kwargs):
                    continue
            except Exception:
                pass  # what it reads is gone, or is of another kind
            yield guard


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    return repr(a) == repr(b) if isinstance(a, (float, np.floating)) else a == b  # NaN and -0.0


def _fingerprint(array: Any) -> tuple[Any, ...]:
    return type(array), array.shape, array.dtype, array.tobytes()


def _same_table(table: Any, snapshot: Any) -> bool:
    return type(table) is type(snapshot) and table.equals(snapshot)


def _same_items(items: Any, snapshot: tuple[Any, ...]) -> bool:
    return len(items) == len(snapshot) and all(map(operator.is_, items, snapshot))


def contents_of(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def form_of(value: Any) -> tuple[Any, ...]:
    return type(value), getattr(value, "shape", None), getattr(value, "dtype", None)


def native_ready(data: Any) -> Any:
    """An array, a column or a frame as the runner needs it: in C order, with NumPy's own dtype."""
    array = np.asarray(as_array(data), order="C")
    return array.view(usual(array.dtype))
