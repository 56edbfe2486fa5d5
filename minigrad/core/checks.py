"""Checks on the settings that users pass."""

import numbers
from typing import Any


def whole(name: str, number: Any, least: int = 1) -> int:
    """A size or a count, once it is known to be one."""
    if type(number) is int and number >= least:
        return number
    if isinstance(number, bool) or not isinstance(number, numbers.Integral) or number < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {number!r}")
    return int(number)
