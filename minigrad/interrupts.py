"""Keeping Ctrl-C from leaving a change half made."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def completely(assign: Callable[..., None], *args: Any) -> None:
    """Call a function, and call it again before letting a Ctrl-C that cut it short go on."""
    try:
        assign(*args)
    except KeyboardInterrupt:
        assign(*args)
        raise


@contextmanager
def ctrl_c_postponed() -> Iterator[None]:
    """For a block that cannot be made twice. It costs microseconds, which `completely` does not."""
    handler, arrived = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield  # Python raises nothing here
        return
    signal.signal(signal.SIGINT, lambda *args: arrived.append(args))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(*arrived[0])
