"""Whole epochs of steps, and the errors for those that diverge."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import random
from ..core.checks import whole
from ..jit.function import Compiled
from ..optim import LBFGS, Optimizer
from .aside import Weighing
from .data import Columns, Shuffles, first_non_finite
from .runner import Runner
from .snapshot import Snapshot, all_finite, is_finite
from .steps import BURST_SECONDS, DivergenceError, NonFinite, Steps, largest_move, rules_met

_OPENING_ROWS = 32  # enough to show roughly where a run began


class Epochs:
    """Makes epochs, and sees that they leave the parameters finite."""

    def __init__(
        self,
        steps: Steps,
        optimizer: Optimizer,
        data: Any,
        columns: Columns,
        batch_size: int | None,
        seed: int | None,
        jit: bool | None,
        drop_last: bool = False,
    ) -> None:
        self.steps, self.optimizer, self.data, self.columns = steps, optimizer, data, columns
        self.rows = len(columns[0]) if columns else 1
        if batch_size is not None:
            whole("batch_size", batch_size)
        self.batch_size = min(batch_size or optimizer.batch_size or self.rows, self.rows)
        self.rows_used = self.rows - (self.rows % self.batch_size if drop_last else 0)
        self.orders = Shuffles(self.rows, seed) if self.batch_size < self.rows else None
        shapes = self.batch_size, *(column.shape for column in columns)
        self.runner = Runner(jit, steps, optimizer.params, shapes)
        self.weighing = Weighing(steps.loss_fn, steps.models, optimizer.params, columns)
        self.losses: list[float] = []
        self.opening: list[float] = []  # the first batches' losses, each as if an epoch's
        self.origin = Snapshot(optimizer.params)
        self.moved, self.steps_in_an_epoch = math.inf, math.ceil(self.rows_used / self.batch_size)
        self.is_resumed = steps.is_total is not None
        self.one_at_a_time = self.made_a_batch = False
        steps.forget_refusals()
        steps.previous.raw, steps.moved.raw = np.float64(math.nan), np.float64(math.inf)

    def plan(self, sure: int, most: int) -> None:
        """Say how many epochs the run is likely to make at least, and may make at most."""
        self.runner.planned = sure * self.steps_in_an_epoch, most * self.steps_in_an_epoch

    @property
    def is_total(self) -> bool:
        """Whether the losses of an epoch's batches add up, and are not averaged."""
        return bool(self.orders and self.steps.is_total)

    @property
    def previous(self) -> float:
        return self.losses[-2] if len(self.losses) > 1 else math.nan

    def advance(self, most: int, limits: tuple[float, float]) -> None:
        """Make at least one epoch, and at most this many."""
        params, changed = self.optimizer.params, self.steps.changed_values()
        if self.one_at_a_time or (self.orders and not changed):
            most = 1
        start = Snapshot([*params, *changed, self.steps.previous], self.optimizer.state)
        self.steps.models.guard(start)
        rewind = self._mark_draws()
        new: list[float] = []
        try:
            with np.errstate(all="ignore"):  # an overflow is reported below, and better
                (self._shuffled_epochs if self.orders else self._whole_epochs)(new, most, limits)
        except NonFinite as error:
            self.made_a_batch |= error.good_steps > 0
            what, epochs_begun = (
                "the loss is",
                len(new) + 1 + (0 if self.orders else error.good_steps),
            )
        except KeyboardInterrupt:
            if not all_finite(params):
                start.restore()
            raise
        else:
            if all_finite(params) or not all(is_finite(start.data[p]) for p in params):
                return self._keep(new, start, limits)
            what, epochs_begun = "a gradient or a parameter is", len(new)

        start.restore()
        if epochs_begun == 1:
            raise self._error(what)
        rewind()
        self.one_at_a_time = True  # go over the same ground again, to find the epoch
        self.advance(most, limits)

    def _keep(self, losses: list[float], start: Snapshot, limits: tuple[float, float]) -> None:
        self.losses += losses
        if limits[1]:
            params = self.optimizer.params
            before = (start.data[param] for param in params)
            self.moved = largest_move(before, params) if self.orders else self.steps.moved.raw

    def _mark_draws(self) -> Callable[[], None]:
        """A function after which the shuffles and dropout masks from here on come again."""
        stream, bits = random.stream.get(), self.orders.bits if self.orders else None
        words, state = stream.words, bits.state if bits else None

        def rewind() -> None:
            stream.words = words
            if bits and state:
                bits.state = state

        return rewind

    def _whole_epochs(self, losses: list[float], most: int, limits: tuple[float, float]) -> None:
        log = np.empty(min(most, self.runner.burst))
        count, _ = self.runner.run(self.steps.on_all_rows, log, *limits, *self.columns)
        losses += log[:count].tolist()

    def _shuffled_epochs(self, losses: list[float], most: int, limits: tuple[float, float]) -> None:
        """Short compiled epochs come in bursts, which share one snapshot and one check."""
        tol, step_tol = limits
        end, previous = time.perf_counter() + BURST_SECONDS, (self.losses or [math.nan])[-1]
        while True:
            losses.append(loss := self._shuffled_epoch())
            flat, _ = rules_met(loss, previous, math.inf, tol, step_tol)
            if flat or step_tol or len(losses) == most:
                return
            if self.runner.is_eager or time.perf_counter() > end:
                return
            previous = loss

    def _shuffled_epoch(self) -> float:
        assert self.orders is not None
        order, steps = next(self.orders), self.steps
        cut = self.rows - self.rows % self.batch_size
        full, short = order[:cut].reshape(-1, self.batch_size), order[None, cut : self.rows_used]
        if steps.is_total is None:
            self.weighing.begin(full[0])
        log = np.empty(self.steps_in_an_epoch)
        self._through(steps.on_next_batch, full, log[: len(full)])
        self._through(steps.on_short_batch, short, log[len(full) :])
        if steps.is_total is None:
            steps.is_total = self.weighing.is_total([*full, *short], log)
        # Rows that `drop_last` leaves out count as the others do.
        shares = (self.rows, self.rows) if steps.is_total else (self.batch_size, short.size)
        if not self.opening:
            first = log[: min(len(full), math.ceil(_OPENING_ROWS / self.batch_size))]
            self.opening = (first * shares[0] / self.batch_size).tolist()
        last = float(log[-1]) if short.size else 0.0
        return (
            float(np.add.reduce(log[: len(full)])) * shares[0] + last * shares[1]
        ) / self.rows_used

    def _through(self, step: Compiled, batches: np.ndarray, log: np.ndarray) -> None:
        """Make a step on each of these batches of rows, and log its loss."""
        self.steps.turn.raw, done = 0.0, 0
        while done < len(log):
            done += self.runner.run(step, log[done:], batches, *self.columns)[0]
            self.made_a_batch = True

    def _error(self, what: str) -> Exception:
        epoch = len(self.losses)
        if not epoch and self.columns and (where := first_non_finite(self.data)):
            return ValueError(f"the data holds {where}: drop the row, or fill it in")
        remedy = "Lower the rate, or scale the data. optim.LBFGS needs neither."
        if not epoch and not self.made_a_batch:
            remedy = (
                "That is before any update: check the starting values, and look in the loss for a "
                "log or a root at zero or below, or a division by zero."
            )
        rate = "" if isinstance(self.optimizer, LBFGS) else f", with lr={self.optimizer.lr}"
        return DivergenceError(f"{what} not finite at epoch {epoch}{rate}. {remedy}", self.losses)
