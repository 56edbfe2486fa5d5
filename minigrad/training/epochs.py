"""Whole epochs of steps, and the errors for those that diverge."""

import math

import numpy as np

from ..optim import Optimizer
from ..value import Value
from .data import Columns, check_count, first_non_finite, shuffles
from .snapshot import Snapshot, all_finite
from .steps import DivergenceError, NonFinite, Runner, Steps, largest_move


class Epochs:
    """Makes epochs, and sees that they leave the parameters finite."""

    def __init__(
        self,
        steps: Steps,
        optimizer: Optimizer,
        values: list[Value],
        columns: Columns,
        batch_size: int | None,
        seed: int | None,
        jit: bool | None,
    ) -> None:
        self.steps, self.optimizer, self.values, self.columns = steps, optimizer, values, columns
        self.rows = len(columns[0]) if columns else 1
        if batch_size is not None:
            check_count(1, batch_size=batch_size)
        self.batch_size = min(batch_size or optimizer.batch_size or self.rows, self.rows)
        self.orders = shuffles(self.rows, seed) if self.batch_size < self.rows else None
        self.runner = Runner(steps.on_next_batch if self.orders else steps.on_all_rows, jit)
        self.losses: list[float] = []
        self.moved = math.inf
        self.one_at_a_time = False
        steps.previous._data, steps.moved._data = np.float64(math.nan), np.float64(math.inf)

    @property
    def previous(self) -> float:
        return self.losses[-2] if len(self.losses) > 1 else math.nan

    def advance(self, most: int, limits: tuple[float, float]) -> None:
        """Make at least one epoch, and at most this many."""
        params = self.optimizer.params
        values = dict.fromkeys([*params, *self.values, self.steps.previous])
        start = Snapshot(values, self.optimizer.state)
        try:
            with np.errstate(all="ignore"):  # an overflow is reported below, and better
                new = self._shuffled_epoch() if self.orders else self._whole_epochs(most, limits)
        except NonFinite:
            start.restore()
            raise self._error("the loss is") from None
        except KeyboardInterrupt:
            if not all_finite(params):
                start.restore()
            raise
        if not all_finite(params) and all(np.isfinite(x).all() for x in start.data[: len(params)]):
            start.restore()
            if len(new) == 1:
                raise self._error("a gradient or a parameter is")
            self.one_at_a_time = True  # go over the same ground again, to find the epoch
            return self.advance(most, limits)
        self.losses += new
        if limits[1]:
            self.moved = largest_move(start.data, params) if self.orders else self.steps.moved._data

    def _whole_epochs(self, most: int, limits: tuple[float, float]) -> list[float]:
        log = np.empty(1 if self.one_at_a_time else min(most, self.runner.burst))
        count, _ = self.runner.run(log, *limits, *self.columns)
        return log[:count].tolist()

    def _shuffled_epoch(self) -> list[float]:
        assert self.orders is not None
        order, total = next(self.orders), 0.0
        cut = self.rows - self.rows % self.batch_size
        for rows in (order[:cut].reshape(-1, self.batch_size), order[None, cut:]):
            if rows.size:
                log, done = np.empty(len(rows)), 0
                self.steps.turn._data = 0.0
                while done < len(rows):
                    done += self.runner.run(log[done:], rows, *self.columns)[0]
                total += float(log.sum()) * (rows.shape[1] / self.rows)
        return [total]

    def _error(self, what: str) -> Exception:
        epoch = len(self.losses)
        if not epoch and (where := first_non_finite(self.columns)):
            return ValueError(f"the data holds {where}: drop the row, or fill it in")
        remedy = "Lower the rate, or scale the data."
        if not epoch and not (self.orders and self.steps.turn._data):
            remedy = (
                "That is before any update: check the starting values, and look in the loss for a "
                "log or a root at zero or below, or a division by zero."
            )
        return DivergenceError(
            f"{what} not finite at epoch {epoch}, with lr={self.optimizer.lr}. {remedy}"
        )
