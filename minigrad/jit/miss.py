"""An entry's answer when it did nothing."""

from typing import NamedTuple

from .answers import Answers

CHECK_FAILED, MISMATCH, BUSY = 1, 2, 3  # as in the runner, which is slow to import


class Miss(NamedTuple):
    status: int  # the runner's, or 0 for a guard
    answers: Answers | None = None  # of the primitives that it called before it gave up


MISS = Miss(0)
