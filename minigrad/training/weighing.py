"""Is a loss a total over its rows, or a mean? An epoch's batches add up, or are averaged.

To find out, a batch is given to the loss with its rows repeated: only a total grows.
"""

import math

import numpy as np

from ..engine.snapshot import borrowed
from .data import Batching
from .steps import Steps

_ENOUGH_ROWS = 64  # for a total to stand well clear of a mean


class Weighing:
    """Measures how a loss grows with its batch, by calls that leave no trace."""

    def __init__(self, steps: Steps, batching: Batching) -> None:
        self.steps, self.batching, self.params = steps, batching, steps.optimizer.params
        self.is_random = False

    def loss(self, rows: np.ndarray, times: int = 1) -> float:
        """On these rows, each repeated so many times."""
        try:
            with self.steps.models.aside() as has_drawn, borrowed(self.params):
                loss = self.steps.loss_fn(*self.batching.take(np.tile(rows, times))).item()
                self.is_random |= has_drawn()
                return loss
        except Exception:  # it takes one size of batch only, or the first step will say more
            return math.nan

    def begin(self, rows: np.ndarray) -> None:
        """Before the first step, which is to be on these rows."""
        self.times = max(2, _ENOUGH_ROWS // len(rows))
        self.repeated = self.loss(rows, self.times)

    def is_total(self, batches: list[np.ndarray], losses: np.ndarray) -> bool:
        """The answer, from the rows and the loss of each batch of the first epoch."""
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
        is_straight &= growth * self.batching.rows / len(rows) > abs(once) / 100  # and it counts
        return is_straight or _power(once, thrice, 3) > 0.4

    def power(self, rows: np.ndarray) -> float:
        """The `_power` that these rows show, at the parameters as they stand."""
        return _power(self.loss(rows), self.loss(rows, 2), 2)


def _power(loss: float, repeated: float, times: int) -> float:
    """The power of the number of rows that the loss goes as: 1 for a total, and 0 for a mean."""
    ratio = abs(repeated / loss) if loss else math.nan
    return math.log(ratio, times) if ratio > 0 else math.nan
