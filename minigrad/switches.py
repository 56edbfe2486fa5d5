"""The modes that a block of code can run in, such as `no_grad`."""

import contextlib
import inspect
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

# Each thread has its own setting of these.
recording: ContextVar[bool] = ContextVar("recording", default=True)
plain_only: ContextVar[bool] = ContextVar("plain_only", default=False)  # `jit` stands aside
keeps_inner_grads: ContextVar[bool] = ContextVar("keeps_inner_grads", default=True)
watcher: ContextVar[Any] = ContextVar("watcher", default=None)  # set by `detect_anomaly`


@contextlib.contextmanager
def switched(switch: ContextVar[Any], setting: Any) -> Iterator[None]:
    """Give a switch this setting for the length of a block."""
    token = switch.set(setting)
    try:
        yield
    finally:
        switch.reset(token)


def no_grad(function: Any = None) -> Any:
    """Record no graph, in a `with` block or a decorated function. Other threads still record.

    >>> with mg.no_grad():
    ...     (Value(1.0) * 2).requires_grad
    False
    """
    if inspect.isgeneratorfunction(function):
        raise TypeError("a generator runs after its call: put `with no_grad():` around the loop")
    block = switched(recording, False)
    return block if function is None else block(function)
