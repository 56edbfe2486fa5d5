"""One call of a function calls each primitive once, though it may be tried in several ways."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler.tracing.errors import TraceError
from ..core.arrays import copied
from ..core.trees import leaves
from ..transforms.primitive import asker

Answer = tuple[Callable[..., Any], Any, Any, Exception | None]  # a call, and its result or error


class Answers:
    """What primitives gave to native code or to a trace, for the next attempt to be given too."""

    def __init__(self) -> None:
        self.given: list[Answer] = []  # in this attempt,
        self.waiting: list[Answer] = []  # and in earlier ones
        self.around: Callable[..., Any] | None = None  # makes each new call, until the last attempt
        self.refusal: TraceError | None = None  # a primitive has changed what the function reads

    def attempt(self, around: Callable[..., Any] | None) -> "Answers":
        """A block in which the call starts again. `around` is None if no other will follow."""
        self.given, self.waiting, self.around = [], self.given + self.waiting, around
        return self

    def __enter__(self) -> None:
        self._token = asker.set(self)

    def __exit__(self, *error: Any) -> None:
        asker.reset(self._token)

    def ask(self, function: Callable[..., Any], *args: Any) -> Any:
        answer = self._waiting_for(function, args) if self.waiting else None
        if answer is None:
            token = asker.set(None)  # it may call primitives of its own
            try:
                if self.around is None:
                    return function(*args)
                answer = self.around(_answer, function, args)
            except TraceError as refusal:  # from `around`, since `_answer` keeps the call's own
                self.refusal = refusal
                raise
            finally:
                asker.reset(token)
        self.given.append(answer)
        _, _, result, error = answer
        if error:
            raise error
        return tuple(map(copied, result)) if type(result) is tuple else copied(result)

    def _waiting_for(self, function: Callable[..., Any], args: Any) -> Answer | None:
        for i, (called, given, _, _) in enumerate(self.waiting):
            if called is function and _are_alike(leaves(given), leaves(args)):
                return self.waiting.pop(i)
        return None


def _answer(function: Callable[..., Any], args: Any) -> Answer:
    try:
        return function, args, function(*args), None
    except Exception as error:
        return function, args, None, error


def _are_alike(some: list[Any], others: list[Any]) -> bool:
    """Whether two calls have the same arguments, to rounding."""

    def is_alike(a: Any, b: Any) -> bool:
        if isinstance(a, (np.ndarray, np.number, float)) and np.asarray(a).dtype.kind == "f":
            eps = np.finfo(np.asarray(a).dtype).eps
            room = eps**0.5 * np.max(np.abs(a), initial=0, where=np.isfinite(a))
            return np.shape(a) == np.shape(b) and np.allclose(a, b, 0, room, equal_nan=True)
        return np.array_equal(a, b) if isinstance(a, (np.ndarray, int, str)) else type(a) is type(b)

    return len(some) == len(others) and all(map(is_alike, some, others))
