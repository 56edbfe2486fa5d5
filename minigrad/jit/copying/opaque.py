"""What a sandbox holds in place of something that it can neither share nor copy."""

import inspect
from typing import Any, NoReturn

from ...core.frames import users_site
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


class Opaque:
    """It can be passed around and compared by identity. Any real use of it is refused."""

    __slots__ = ("_box", "_place", "_real", "__weakref__")
    _box: Sandbox
    _place: Place
    _real: Any

    def __init__(self, box: Sandbox, real: Any, place: Place) -> None:
        for name, part in zip(self.__slots__, (box, place, real)):
            object.__setattr__(self, name, part)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)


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


def _use(self: Opaque, /, *args: Any, **kwargs: Any) -> NoReturn:
    refuse_use(self._box, self._real, self._place.name)


OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor".split()  # noqa: SIM905
for _name in (
    *(
        "call",
        "getattr",
        "setattr",
        "delattr",
        "getitem",
        "setitem",
        "delitem",
        "len",
        "iter",
        "next",
        "bool",
    ),
    *("contains", "enter", "exit", "array", "float", "int", "index", "neg", "abs", "repr", "str"),
    *("format", "eq", "ne", "lt", "le", "gt", "ge", "reduce_ex", *OPERATORS),
    *(f"r{name}" for name in OPERATORS),
):
    setattr(Opaque, f"__{_name}__", _use)
