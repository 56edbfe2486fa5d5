"""Calls of the loss that are no part of the training, and so must leave no trace in it."""

import contextlib
import math
import random as pythons_random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import random
from ..core.interrupts import completely
from ..engine.snapshot import borrowed
from ..engine.value import Value
from ..jit import disable_jit
from .data import Columns
from .models import Models
from .snapshot import Snapshot

_ENOUGH_ROWS = 64  # for a total to stand well clear of a mean


@contextlib.contextmanager
def aside(models: Models) -> Iterator[Callable[[], bool]]:
    """A block after which the modules and the random states are as they were.

    It gives a function that says whether anything has been drawn in it.
    """
    outer, stream = models.rollback, random.stream.get()
    state, words = models.guard(Snapshot([], keeps_attributes=True)), stream.words
    frozen, modules = len(models.frozen), len(models.modules)
    numpys, pythons = np.random.get_state(), pythons_random.getstate()

    def has_drawn() -> bool:
        is_same = np.array_equal(words, stream.words) and pythons == pythons_random.getstate()
        return not (is_same and all(map(np.array_equal, numpys, np.random.get_state())))

    def restore() -> None:
        state.put_back()
        stream.words, models.rollback = words, outer
        if outer:  # which has yet to learn of any module that the block found
            outer.include(models.frozen[frozen:], list(models.modules.values())[modules:])
        np.random.set_state(numpys)
        pythons_random.setstate(pythons)

    try:
        with disable_jit():
            yield has_drawn
    finally:
        completely(restore)


class Weighing:
    """How a loss grows with its batch, measured by repeating the batch's rows."""

    def __init__(
        self, loss_fn: Callable[..., Any], models: Models, params: list[Value], columns: Columns
    ) -> None:
        self.loss_fn, self.models, self.params, self.columns = loss_fn, models, params, columns
        self.is_random = False

    def loss(self, rows: np.ndarray, times: int = 1) -> float:
        try:
            with aside(self.models) as has_drawn, borrowed(self.params):
                chosen = np.tile(rows, times)
                loss = self.loss_fn(*(column[chosen] for column in self.columns)).item()
                self.is_random |= has_drawn()
                return loss
        except Exception:  # it takes one size of batch only, or the first step will say more
            return math.nan

    def begin(self, rows: np.ndarray) -> None:
        """Before the first step, which is to be on these rows."""
        self.times = max(2, _ENOUGH_ROWS // len(rows))
        self.repeated = self.loss(rows, self.times)

    def is_total(self, batches: list[np.ndarray], losses: np.ndarray) -> bool:
        """After the first epoch, given the rows and the loss of each of its batches."""
        first, sizes = losses[0], abs(losses)
        power = _power(first, self.repeated, self.times)
        rounding = 100 * max(float(np.finfo(param.dtype).eps) for param in self.params)
        if math.isnan(self.repeated):
            return False
        if power > 0.75 and not self.is_random:  # a lucky draw can make one row's loss tiny
            return True
        # Where most rows add nothing, as to a hinge, a batch may show a penalty and no more.
        is_common = np.sum(np.isclose(losses, first, 0.05, 0)) > max(1, len(losses) / 10)
        is_bare = is_common and sizes[0] < sizes.mean() / 2
        if abs(power) < (0.25 if self.is_random else rounding) and not is_bare:
            return False
        # So ask the rows whose loss is largest. A total beside a penalty grows in a straight line.
        rows = np.concatenate([batches[i] for i in np.argsort(-sizes)[:_ENOUGH_ROWS]])
        rows = rows[: max(_ENOUGH_ROWS, len(batches[0]))]
        once, twice, thrice = (self.loss(rows, times) for times in (1, 2, 3))
        growth = abs(twice - once)
        is_straight = abs(thrice - 2 * twice + once) < growth / 100
        is_straight &= growth * len(self.columns[0]) / len(rows) > abs(once) / 100  # and it counts
        return is_straight or _power(once, thrice, 3) > 0.4

    def power(self, rows: np.ndarray) -> float:
        """By these rows, at the parameters as they stand."""
        return _power(self.loss(rows), self.loss(rows, 2), 2)


def _power(loss: float, repeated: float, times: int) -> float:
    """The power of the number of rows that the loss goes as: 1 for a total, and 0 for a mean."""
    ratio = abs(repeated / loss) if loss else math.nan
    return math.log(ratio, times) if ratio > 0 else math.nan
