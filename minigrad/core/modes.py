"""The modes that a block of code can run in, such as `no_grad`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Generator, Iterator
from contextvars import ContextVar, Token
from typing import Any

# Each thread has its own setting of these.
recording: ContextVar[bool] = ContextVar("recording", default=True)
plain_only: ContextVar[bool] = ContextVar("plain_only", default=False)  # `jit` stands aside
checks_pairing: ContextVar[bool] = ContextVar("checks_pairing", default=True)  # not in `gradcheck`
grad_level: ContextVar[float] = ContextVar("grad_level", default=1)  # raised inside `vmap`
differentiating: ContextVar[bool] = ContextVar("differentiating", default=False)  # inside `grad`
loss_observer: ContextVar[Any] = ContextVar("loss_observer", default=None)  # set by `fit`
watcher: ContextVar[Any] = ContextVar("watcher", default=None)  # set by `detect_anomaly`
exporter: ContextVar[Any] = ContextVar("exporter", default=None)  # set by `export`


@contextlib.contextmanager
def switched(switch: ContextVar[Any], setting: Any) -> Iterator[None]:
    """Give a switch this setting for the length of a block."""
    token = switch.set(setting)
    try:
        yield
    finally:
        switch.reset(token)


class no_grad:
    """Record no graph, in a `with` block or a decorated function. Other threads still record.

    A decorated generator records none while it runs, and its caller still does.

    >>> with mg.no_grad():
    ...     (Value(1.0) * 2).requires_grad
    False
    """

    def __new__(cls, function: Any = None) -> Any:
        block = super().__new__(cls)
        return block if function is None else block(function)

    def __init__(self) -> None:
        self.tokens: list[Token[bool]] = []

    def __enter__(self) -> None:
        self.tokens.append(recording.set(False))

    def __exit__(self, *error: Any) -> None:
        recording.reset(self.tokens.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("an async function runs after its call: put `with no_grad():` inside")

        def plain(*args: Any, **kwargs: Any) -> Any:
            with switched(recording, False):
                return function(*args, **kwargs)

        def generating(*args: Any, **kwargs: Any) -> Any:
            return (yield from _unrecorded(function(*args, **kwargs)))

        wrapper = generating if inspect.isgeneratorfunction(function) else plain
        return functools.wraps(function)(wrapper)


def _unrecorded(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Pass everything to and from a generator, with recording off only while it runs."""
    resume: Callable[[Any], Any] = generator.send
    given = None
    while True:
        try:
            with switched(recording, False):
                item = resume(given)
        except StopIteration as end:
            return end.value
        try:
            resume, given = generator.send, (yield item)
        except BaseException as error:
            resume, given = generator.throw, error
