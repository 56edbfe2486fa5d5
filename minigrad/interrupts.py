"""Keeping Ctrl-C from leaving a change half made."""

from collections.abc import Callable
from typing import Any


def completely(assign: Callable[..., None], *args: Any) -> None:
    """Call a function, and call it again before letting a Ctrl-C that cut it short go on."""
    try:
        assign(*args)
    except KeyboardInterrupt:
        assign(*args)
        raise
