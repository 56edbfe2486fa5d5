"""What a sandbox holds in place of an object that it neither shares nor copies."""

import inspect
from collections.abc import Callable
from operator import contains, delitem, getitem, setitem
from typing import Any, NoReturn

from ...core.frames import users_site
from ...core.operators import OPERATORS, define_builtins, define_operators
from ..guards import Place
from ..sandbox import Sandbox
from ..trust import home_of

_DRAWS = (
    "draws random numbers, which compiled code would repeat. Use mg.random.uniform, or draw them "
    "outside and pass them in as an argument."
)
_HAS_EFFECTS = (
    "may have effects, or read what no guard can see. Call it outside the function and pass the "
    "result in, or wrap it in mg.primitive, which is called afresh each time."
)
_HAS_STATE = (
    "is a {}, whose changes compiled code cannot follow. Use it outside the function, and pass the "
    "result in as an argument."
)


class Proxy:
    """Takes the place of `_real`. Its own names start with `_`, to leave the rest to that."""

    __slots__ = ("_box", "_real", "_place", "__weakref__")
    _box: Sandbox
    _real: Any
    _place: Place

    def __init__(self, box: Sandbox, real: Any, place: Place) -> None:
        for name, part in zip(Proxy.__slots__, (box, real, place)):
            object.__setattr__(self, name, part)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def _pinned(self) -> Any:
        """An object like the real one, to do with as the call likes."""
        return self._real

    def _called(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Python's built-ins and operators come here, with the proxy among the arguments."""
        result = function(*[x._pinned() if issubclass(type(x), Proxy) else x for x in args])
        return self if result is self._pinned() else result

    def _used(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._called(function, self, *args)

    def _operator(self, function: Callable[..., Any], *args: Any) -> Any:
        """The same, for one that changes nothing."""
        return self._called(function, *args)


class Opaque(Proxy):
    """It can be passed around and compared by identity. Any real use of it is refused."""

    __slots__ = ()

    def _pinned(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        refuse_use(self._box, self._real, self._place.name)

    __call__ = __getattr__ = __setattr__ = __delattr__ = __reduce_ex__ = _pinned
    __enter__ = __exit__ = __next__ = __array__ = __index__ = _pinned


def refuse_use(box: Sandbox, real: Any, name: str) -> NoReturn:
    owner = getattr(real, "__self__", None) if inspect.isroutine(real) else None
    kinds = [real if isinstance(real, type) else type(real), type(owner)]
    homes = " ".join([home_of(real) if callable(real) else "", *map(home_of, kinds), name])
    if any(word in homes for word in ("random", "qmc", "sample", "shuffle", "rvs")):
        problem = _DRAWS
    elif callable(real):
        problem = _HAS_EFFECTS
    else:
        problem = _HAS_STATE.format(type(real).__name__)
    box.refuse(Place("", name, users_site()), problem)


define_operators(
    Proxy,
    OPERATORS,
    lambda self, operator, *operands: self._operator(operator.function, *operands),
    lambda self, operator, other: self._called(operator.in_place, self, other),
)
define_builtins(Proxy, [len, getitem], lambda self, use, *x: self._operator(use, self, *x))
_USES = setitem, delitem, contains, iter, reversed, bool, float, int, round, format, repr, str
define_builtins(Proxy, _USES, Proxy._used)
