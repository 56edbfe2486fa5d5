"""Keeping Ctrl-C from leaving a change half made."""

import _thread
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def completely(assign: Callable[..., None], *args: Any) -> None:
    """Call a function, and call it again before letting a Ctrl-C that cut it short go on."""
    try:
        assign(*args)
    except KeyboardInterrupt:
        assign(*args)
        raise


def uninterrupted(function: Callable[..., Result], *args: Any) -> Result:
    """Call a function that cannot be made twice. What a signal handler raises waits for its end.

    Python runs handlers on the main thread alone, so the call is made on another. Swapping the
    handlers instead would remove any that a library has installed from C.
    """
    if threading.current_thread() is not threading.main_thread():
        return function(*args)
    results: list[Result] = []
    errors: list[BaseException] = []
    ended, running = threading.Event(), threading.Lock()

    def work() -> None:
        try:
            results.append(function(*args))
        except BaseException as error:
            errors.append(error)
        ended.set()
        running.release()

    running.acquire()
    try:
        _thread.start_new_thread(work, ())  # Thread's own `start` and `join` can be cut short
    except RuntimeError:  # no thread is to be had, as when Python is shutting down
        return function(*args)
    except BaseException as interrupt:
        errors.insert(0, interrupt)
    while not ended.is_set():
        try:
            running.acquire()
        except BaseException as interrupt:
            errors.insert(0, interrupt)
    if errors:
        raise errors[0]
    return results[0]
