"""One call of a function calls each primitive once, though it may be tried in several ways."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import copied
from ..core.modes import switched
from ..core.trees import leaves, mapped
from ..transforms.primitive import asker


class Answer(NamedTuple):
    function: Callable[..., Any]
    args: Any
    result: Any
    error: Exception | None


class Answers:
    """What primitives gave to native code or to a trace, for the next attempt to be given too."""

    def __init__(self) -> None:
        self.given: list[Answer] = []  # in this attempt,
        self.waiting: list[Answer] = []  # and in earlier ones
        self.around: Callable[..., Any] | None = None  # makes each new call, until the last attempt
        self.refusal: Any = None  # a primitive has changed what the function reads

    @contextmanager
    def attempt(self, around: Callable[..., Any] | None) -> Iterator[None]:
        """Start the call again. `around` is None if no other attempt will follow."""
        self.given, self.waiting, self.around = [], self.given + self.waiting, around
        with switched(asker, self):
            yield

    def ask(self, function: Callable[..., Any], *args: Any) -> Any:
        answer = self._waiting_for(function, args) if self.waiting else None
        if answer is None:
            with switched(asker, None):  # it may call primitives of its own
                if self.around is None:
                    return function(*args)
                answer = self.around(_answer, function, args)
        self.given.append(answer)
        if answer.error:
            raise answer.error
        return mapped(copied, answer.result)

    def _waiting_for(self, function: Callable[..., Any], args: Any) -> Answer | None:
        for i, answer in enumerate(self.waiting):
            if answer.function is function and _are_alike(leaves(answer.args), leaves(args)):
                return self.waiting.pop(i)
        return None


def _answer(function: Callable[..., Any], args: Any) -> Answer:
    try:
        return Answer(function, args, function(*args), None)
    except Exception as error:
        return Answer(function, args, None, error)


def _are_alike(some: list[Any], others: list[Any]) -> bool:
    """Whether two calls have the same arguments, to rounding."""

    def is_alike(a: Any, b: Any) -> bool:
        if isinstance(a, (np.ndarray, np.number, float)) and np.asarray(a).dtype.kind == "f":
            eps = np.finfo(np.asarray(a).dtype).eps
            room = eps**0.5 * np.max(np.abs(a), initial=0, where=np.isfinite(a))
            return np.shape(a) == np.shape(b) and np.allclose(a, b, 0, room, equal_nan=True)
        return np.array_equal(a, b) if isinstance(a, (np.ndarray, int, str)) else type(a) is type(b)

    return len(some) == len(others) and all(map(is_alike, some, others))
