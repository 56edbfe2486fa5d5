"""Keeps the latest small programs' kernels, so that an equal graph need not be compiled again.

Equal graphs come from fits of one architecture, as in a grid search. What is kept holds no
machine code and none of the user's objects.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .ir import Call, Constant, Expr, Scan

Kept = TypeVar("Kept")
MOST_KEPT, MOST_NODES, MOST_BYTES = 32, 4000, 2**16  # the last two for each; bytes of constants
recent: dict[Any, Any] = {}  # the newest last


class _NotKept(Exception):
    pass


def shared(nodes: Sequence[Expr], settings: Any, make: Callable[[], Kept]) -> Kept:
    """`make()`, or what it gave for the same ops in the same order, with equal settings."""
    try:
        key = _described(nodes, settings)
    except _NotKept:
        return make()
    found = recent[key] = recent.pop(key, None) or make()
    for oldest in list(recent)[:-MOST_KEPT]:
        recent.pop(oldest, None)
    return found


def _described(nodes: Sequence[Expr], settings: Any) -> tuple[Any, ...]:
    """The form of each node and then the settings, with its number in place of any node."""
    numbers: dict[Expr, int] = {}
    forms: list[Any] = []
    room = MOST_BYTES

    def plain(x: Any) -> Any:
        nonlocal room
        if not isinstance(x, Expr):
            return tuple(map(plain, x)) if isinstance(x, (tuple, list)) else x
        if x not in numbers:
            room -= x.nbytes if type(x) is Constant else 0
            if type(x) is Call or room < 0 or len(numbers) > MOST_NODES:
                raise _NotKept
            form = x.form(tuple(map(plain, x.args)))
            forms.append(plain(form) if type(x) is Scan else form)  # whose fields hold nodes
            numbers[x] = len(numbers)
        return numbers[x]

    return plain(nodes), plain(settings), *forms
