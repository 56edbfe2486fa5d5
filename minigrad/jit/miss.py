"""An entry's answer when it did nothing."""

from typing import NamedTuple


class Miss(NamedTuple):
    status: int  # the runner's, or 0 for a guard


MISS = Miss(0)
