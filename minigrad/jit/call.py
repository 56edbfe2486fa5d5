"""One call of a compiled function, which may be tried in several ways before one of them does."""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from ..compiler.tracing.errors import TraceError
from ..core.arrays import copied
from ..core.trees import leaves
from ..transforms.primitive import asker

Answer = tuple[Any, Any, Any, Exception | None]  # a primitive, its arguments, its result or error


class Miss(enum.Enum):
    """What a variant gives when it did nothing. The numbers are the runner's statuses."""

    GUARD = 0  # something that the function read has changed
    CHECK = 1  # the numbers would take another branch, or raise
    NOT_READY = 2  # it is not compiled yet, or an array must be copied first
    BUSY = 3  # another thread is in it


class Call:
    """It calls each primitive once: what that gave to one attempt is given to the next."""

    monitor: Any = None  # goes round each call of a primitive, unless no other attempt will follow
    refusal: TraceError | None = None  # a primitive has changed what the function reads
    is_asking = False

    def __init__(self, args: Any, kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs
        self.given: list[Answer] = []  # in this attempt,
        self.waiting: list[Answer] = []  # and in earlier ones

    def attempt(
        self, monitor: Any, function: Callable[..., Any], /, *args: Any, **named: Any
    ) -> Any:
        self.given, self.waiting, self.monitor = [], self.given + self.waiting, monitor
        if not (monitor or self.waiting):
            return function(*args, **named)
        token = asker.set(self)
        try:
            return function(*args, **named)
        finally:
            asker.reset(token)

    def finish(self, function: Callable[..., Any], *undos: Any) -> Any:
        """The last attempt, on the real program. If it raises, the `undos` put that back."""
        put_backs = [undo.prepare(self.args, self.kwargs) for undo in undos]
        try:
            return self.attempt(None, function, *self.args, **self.kwargs)
        except BaseException:
            for put_back in put_backs:
                put_back()
            raise

    def ask(self, primitive: Callable[..., Any], *args: Any) -> Any:
        if self.is_asking:  # one primitive calls another
            return primitive(*args)
        answer = (
            self.monitor(self, primitive, args) if self.monitor else self.answer(primitive, args)
        )
        self.given.append(answer)
        _, _, result, error = answer
        if error:
            raise error
        return tuple(map(copied, result)) if type(result) is tuple else result.copy()

    def answer(self, primitive: Callable[..., Any], args: Any) -> Answer:
        for i, (called, given, _, _) in enumerate(self.waiting):
            ours, theirs = leaves(args), leaves(given)
            if called is primitive and len(ours) == len(theirs) and all(map(_alike, ours, theirs)):
                return self.waiting.pop(i)
        self.is_asking = True
        try:
            return primitive, args, primitive(*args), None
        except Exception as error:
            return primitive, args, None, error
        finally:
            self.is_asking = False


def _alike(a: Any, b: Any) -> bool:
    """Whether two arguments are the same, to rounding."""
    if isinstance(a, (np.ndarray, np.number, float)) and np.asarray(a).dtype.kind == "f":
        eps = np.finfo(np.asarray(a).dtype).eps
        room = eps**0.5 * np.max(np.abs(a), initial=0, where=np.isfinite(a))
        return np.shape(a) == np.shape(b) and np.allclose(a, b, 0, room, equal_nan=True)
    return np.array_equal(a, b) if isinstance(a, (np.ndarray, int, str)) else type(a) is type(b)
