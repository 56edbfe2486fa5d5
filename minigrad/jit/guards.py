"""Guards: Python expressions that are true for as long as a trace still holds.

They are kept as source, to be joined into one function. Objects appear in them under made-up
names, and a user's own text only as a quoted string or an identifier. Native code tests the
plainest for itself, by reading words of Python's objects.
"""

import ctypes
import functools
import gc
import operator
import pickle
import re
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..compiler.ir import canonical_dtype
from ..core.reading import as_array
from ..engine.graph import Leaf
from ..engine.value import Value

NAME = r"\bc[0-9a-f]+"  # as `Guards.name_of` makes them
ABSENT: Any = object()
Site = tuple[str, int]  # a file and a line
Row = tuple[int, int, int, int]  # as the runner's `Watch`

_HOLDS = re.compile(rf"({NAME}\w*)(?:\.(\w+)|\[(\d+)\]|\['([\w.]+)'\]) is ({NAME}|True|False|None)")
_LENGTH = re.compile(rf"len\(({NAME})\) == (\d+)|not ({NAME})")
_TYPE = re.compile(rf"type\(({NAME})\) is ({NAME})")
_TYPE_WORD = object.__basicsize__ // 8 - 1  # the last word of the header that all objects have

# Attributes that are one word of their object, each with a way to make a sample.
_FIELDS: dict[tuple[type, str], Callable[[], Any]] = {
    (Value, "node"): lambda: Value(0.0),
    (Leaf, "unspent"): Leaf,
    (types.CellType, "cell_contents"): types.CellType,
    (types.FunctionType, "__code__"): lambda: lambda: None,
}


class Place(NamedTuple):
    """Somewhere that a value is kept: an attribute, an item, a variable or an argument."""

    source: str  # reads it
    name: str  # what the user calls it
    site: Any = None  # where it was read, if that is known
    key: str = ""  # the variable or attribute that leads to it
    fixed: bool = False  # it always holds the same object, as an item of a tuple does
    plain: bool = False  # an array here must stay a plain array

    @property
    def is_an_argument(self) -> bool:
        """Whether the next call brings another object here, of which only the form is guarded."""
        return self.source.startswith(("args", "kwargs"))

    def part(self, source: str, suffix: str = "", fixed: bool = False) -> "Place":
        return Place(source, self.name + suffix, self.site, self.key, fixed, self.plain)


class Guard(NamedTuple):
    source: str
    place: Place


class Guards:
    """Those of one trace, with the `namespace` in which all its generated code runs."""

    def __init__(self) -> None:
        self.all: list[Guard] = []
        self.namespace: dict[str, Any] = {}
        self.early: dict[str, str] = {}  # names for what some sources give before the call
        self._tests: dict[str, Callable[..., Any]] = {}  # by their sources
        self._last_failed = "True"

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

    def of_length(self, place: Place, items: list[Any]) -> None:
        self.add(f"len({place.source}) == {len(items)}" if items else f"not {place.source}", place)

    def of_keys(self, place: Place, keys: list[Any]) -> None:
        """In their order, which a loop would see."""
        source = place.source
        self.add(f"[*{source}] == {self.name_of(keys)}" if keys else f"not {source}", place)
        if any(type(key) is not str for key in keys):  # since 1, 1.0 and True are equal
            self.add(f"[*map(type, {source})] == {self.name_of([*map(type, keys)])}", place)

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
        """Nearly all hold, and it is quicker to compile them in groups than each by itself."""
        for start in range(0, len(self.all), 32):
            some = self.all[start : start + 32]
            if not self._is_true(" and ".join([guard.source for guard in some]), args, kwargs):
                for guard in some:
                    if not self._is_true(guard.source, args, kwargs):
                        self._last_failed = guard.source
                        yield guard

    def hold(self, args: Any, kwargs: Any) -> bool:
        is_likely = self._is_true(self._last_failed, args, kwargs)
        return is_likely and not any(self.failing(args, kwargs))

    def _is_true(self, source: str, args: Any, kwargs: Any) -> bool:
        if source not in self._tests:
            self._tests[source] = eval(f"lambda args, kwargs: {source}", self.namespace)
        try:
            return bool(self._tests[source](args, kwargs))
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


def watch_for(guard: str, namespace: dict[str, Any]) -> Row | None:
    """The same test as a row for the runner, if it can be. `namespace` keeps its parts alive."""
    if match := _LENGTH.fullmatch(guard):
        holder = namespace[match[1] or match[3]]
        is_plain = type(holder) in (list, dict)
        return (_api("PyObject_Size"), id(holder), 0, int(match[2] or 0)) if is_plain else None
    if match := _TYPE.fullmatch(guard):
        return 0, id(namespace[match[1]]), _TYPE_WORD, id(namespace[match[2]])
    if not (match := _HOLDS.fullmatch(guard)):
        return None
    name, attribute, position, key, held = match.groups()
    holder, expected = namespace[name], id(eval(held, namespace))
    field: Any = type(holder), attribute
    if field in _FIELDS:
        return 0, id(holder), _word_of(*field), expected
    if position and type(holder) is list:
        return _api("PyList_GetItem"), id(holder), int(position), expected
    if key and type(holder) is dict:
        key = namespace.setdefault(f"key {key}", sys.intern(key))
        return _api("PyDict_GetItemWithError"), id(holder), id(key), expected
    return None


@functools.cache
def _api(name: str) -> Any:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value


@functools.cache
def _word_of(kind: type, attribute: str) -> int:
    """Found by setting it on a sample, so that nothing is assumed of the layout."""
    sample, mark = _FIELDS[kind, attribute](), compile("", "", "exec")
    setattr(sample, attribute, mark)
    words = (ctypes.c_size_t * (kind.__basicsize__ // 8)).from_address(id(sample))
    return list(words).index(id(mark))
