"""Guards: Python expressions that are true for as long as a trace still holds.

They are kept as source, to be joined into one function. Objects appear in them under made-up
names, and a user's own text only as a quoted string or an identifier.
"""

import gc
import operator
import pickle
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..compiler.ir import canonical_dtype
from ..core.arrays import as_array

NAME = r"\bc[0-9a-f]+"  # as `Guards.name_of` makes them
ABSENT: Any = object()
Site = tuple[str, int]  # a file and a line


class Place(NamedTuple):
    """Somewhere that a value is kept: an attribute, an item, a variable or an argument."""

    source: str  # reads it
    name: str  # what the user calls it
    site: Any = None  # where it was read, if that is known
    key: str = ""  # the variable or attribute that leads to it
    fixed: bool = False  # it always holds the same object, as an item of a tuple does
    plain: bool = False  # an array here must stay a plain array

    def part(self, source: str, suffix: str = "", fixed: bool = False) -> "Place":
        return Place(source, self.name + suffix, self.site, self.key, fixed, self.plain)


class Guard(NamedTuple):
    source: str
    place: Place


class Guards:
    def __init__(self) -> None:
        self.all: list[Guard] = []
        self.namespace: dict[str, Any] = {}
        self.early: dict[str, str] = {}  # names for what some sources give before the call
        self._tests: list[Callable[..., Any]] = []
        self._last_failed: Callable[..., Any] | None = None

    def name_of(self, thing: Any) -> str:
        if thing is None or type(thing) is bool:
            return repr(thing)
        name = f"c{id(thing):x}"
        self.namespace[name] = thing
        return name

    def as_it_was(self, source: str) -> str:
        """A name for what a source gave before the call, which may assign to that place."""
        if source.isidentifier():
            return source
        return self.early.setdefault(source, f"e{len(self.early)}")

    def members_of(self, cls: type) -> str:
        name = f"{self.name_of(cls)}_members"
        self.namespace[name] = gc.get_referents(vars(cls))[0]  # the dict behind that view
        return name

    def call(self, function: Any, *arguments: str) -> str:
        return f"{self.name_of(function)}({', '.join(arguments)})"

    def literal(self, key: Any) -> str:
        return repr(key) if type(key) in (str, int) else self.name_of(key)

    def item(self, source: str, key: Any) -> str:
        return f"{source}[{self.literal(key)}]"

    def add(self, source: str, place: Place) -> None:
        self.all.append(Guard(source, place))

    def identical(self, place: Place, thing: Any) -> None:
        if not place.fixed:
            self.add(f"{place.source} is {self.name_of(thing)}", place)

    def of_type(self, place: Place, kind: type) -> None:
        self.add(f"type({place.source}) is {self.name_of(kind)}", place)

    def of_length(self, place: Place, length: int) -> None:
        self.add(f"len({place.source}) == {length}" if length else f"not {place.source}", place)

    def equal(self, place: Place, value: Any) -> None:
        """The place holds a constant that cannot be told from this one."""
        if value is None or type(value) is bool:
            self.identical(place, value)
        elif not place.fixed:
            name = self.name_of(value)
            self.add(f"({place.source} is {name} or {self.call(same, place.source, name)})", place)

    def gives(self, place: Place, function: Callable[[Any], Any], answer: Any) -> None:
        self.add(f"{self.call(function, place.source)} == {self.name_of(answer)}", place)

    def failing(self, args: Any, kwargs: Any) -> Iterable[Guard]:
        for start in range(len(self._tests), len(self.all), 32):  # parsing takes memory
            some = self.all[start : start + 32]
            text = "".join(f"lambda args, kwargs: {guard.source}," for guard in some)
            self._tests[start : start + 32] = eval(f"[{text}]", self.namespace)
        for guard, test in zip(self.all, self._tests):
            if not _holds(test, args, kwargs):
                self._last_failed = test
                yield guard

    def hold(self, args: Any, kwargs: Any) -> bool:
        return not (self.fail_again(args, kwargs) or any(self.failing(args, kwargs)))

    def fail_again(self, args: Any, kwargs: Any) -> bool:
        """A quick test, of only the guard that failed last."""
        return self._last_failed is not None and not _holds(self._last_failed, args, kwargs)


def _holds(test: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        return bool(test(args, kwargs))
    except Exception:
        return False  # what it reads is gone, or is of another kind


def same(a: Any, b: Any) -> bool:
    """Whether two constants are equal, down to their types, units, NaNs and signs of zero."""
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(x is y or same(x, y) for x, y in zip(a, b))
    return a == b if type(a) in (int, str, bytes) else repr(a) == repr(b)


def same_items(items: Iterable[Any], snapshot: list[Any]) -> bool:
    items = list(items)
    return len(items) == len(snapshot) and all(map(operator.is_, items, snapshot))


def same_keys(mapping: Any, keys: list[Any]) -> bool:
    return [*mapping] == keys and all(type(a) is type(b) for a, b in zip(mapping, keys))


def fingerprint(thing: Any) -> Any:
    """All that can be told about an array or a table: `==` would miss names, dtypes and order."""
    if type(thing) is np.ndarray:
        return thing.shape, thing.dtype, layout_of(thing), thing.tobytes()
    return pickle.dumps(thing)


def layout_of(array: np.ndarray) -> Any:
    """How an array lies in memory, which `order="K"` and a write to a reshape can tell."""
    return None if array.flags.c_contiguous else array.strides


def form_of(value: Any) -> tuple[Any, ...]:
    return type(value), getattr(value, "shape", None), getattr(value, "dtype", None)


def native_ready(data: Any) -> Any:
    """An array, a column or a frame as the runner needs it: in C order, with NumPy's own dtype."""
    array = np.asarray(as_array(data), order="C")
    return array.view(canonical_dtype(array.dtype))
